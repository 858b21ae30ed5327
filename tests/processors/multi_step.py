"""A small vocabulary in which many tokens take several structural steps, or hold whole values."""

from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from processors import Vocabulary

PIECES = r"""
    ," "," ": ":" "} "] "}] "}, "], },{ },{" ],[ ],[] [] {} [], {}, [[ [[[[ ]] }} }] ]} {" [" [{ [{"
    "" "", "","" "a" "a", "a": "b": "b"] "a a" a", a": b" b": ab ab" ,"a ,"a" ,"a": ,"b":1 ","a"
    ":1," ":1} ":[ ":{ ":{" ":[{" ":"" ":null, {"a":1,"a" {"a": },"a" ],"a": 1, 1] 1} ,1 ,1, ,1]
    1,1 [1,1 [1, :1 :1, 10 12 .0 .5 e1 -0 0, 2," true false null true, true] ,true [true,true
    ,false] null," \" \\ \n \/ \u \u00 \u0061 \u0061" 61 61" é é" "é
"""


@cache
def multi_step_vocabulary():
    compact = PIECES.split()
    spaced = [piece.replace(",", ", ").replace(":", ": ") for piece in compact]
    texts = [*compact, *spaced, *(" " + piece for piece in spaced if piece[0] in '"[{1tfn')]
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = [bytewise.pre_tokenize_str(text)[0][0] for text in texts]
    names = dict.fromkeys([*sorted(bytewise.alphabet()), *spelled])
    tokenizer = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = bytewise, decoders.ByteLevel()
    return Vocabulary.from_tokenizer(
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    )
