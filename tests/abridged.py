"""The small model's tokenizer without its rarer words. It loads, and is sampled from, ten times
as fast. It keeps all tokens of punctuation and of parts of characters, which are the awkward ones.
"""

import json
import re
from functools import cache

from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from benchmarks.servers import SMALL_MODEL

COMMON_TOKENS = 3000


@cache
def _definition():
    whole = AutoTokenizer.from_pretrained(SMALL_MODEL)
    spec = json.loads(whole.backend_tokenizer.to_str())
    model = spec["model"]
    kept = [
        token
        for token, number in model["vocab"].items()
        if number < COMMON_TOKENS or not re.search("[A-Za-z]", token)
    ]
    model["vocab"] = vocabulary = {token: number for number, token in enumerate(kept)}
    model["merges"] = [
        pair for pair in model["merges"] if {*pair, "".join(pair)} <= vocabulary.keys()
    ]
    return json.dumps(spec), whole.special_tokens_map


def abridged_tokenizer():
    """A new one, to which the caller may add tokens."""
    spec, special_tokens = _definition()
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(spec), **special_tokens)
