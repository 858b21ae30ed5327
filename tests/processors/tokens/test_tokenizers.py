"""Each kind of tokenizer that vLLM picks gives a vocabulary that the masks can work with."""

import json
from copy import deepcopy

import pytest
import tiktoken
from transformers import AddedToken, PreTrainedTokenizer

from processors import Vocabulary, compile_schema
from tests.deployments.replica.rendering import mistral_tokenizer
from tests.driving import INTEGER, STRING, record

MARKERS = ["\uff5cDSML\uff5c", '<|"|>', "]<]minimax[>[", "<arg_key>", "<tool_call>", "<think>"]
TEXT = ' {"name": "Zoë  🦉\\n",\n\t"age": 120}'


class KimiLike(PreTrainedTokenizer):
    """A model's own class around tiktoken, with markers that are not special."""

    def __init__(self):
        pieces = [bytes([byte]) for byte in range(256)] + [b"na", b"me", b"name", b'":', b'{"']
        names = ["[EOS]", "<|im_user|>", *MARKERS]
        ids = {name: token for token, name in enumerate(names, len(pieces))}
        self.model = tiktoken.Encoding(
            "small",
            pat_str=r"\p{L}+|\p{N}{1,3}|[^\s\p{L}\p{N}]+|\s+",
            mergeable_ranks={piece: rank for rank, piece in enumerate(pieces)},
            special_tokens=ids,
        )
        self._added_tokens_decoder = {
            token: AddedToken(name, special=name not in MARKERS) for name, token in ids.items()
        }
        super().__init__(eos_token="[EOS]")

    @property
    def vocab_size(self):
        return self.model.n_vocab

    def get_vocab(self):
        return {str(rank): rank for rank in range(261)} | self.model._special_tokens

    def encode(self, text, **_):
        return self.model.encode(text, allowed_special="all")


@pytest.fixture(scope="module", params=["fast", "tiktoken", "tekken", "sentencepiece"])
def any_tokenizer(request, tokenizer):
    if request.param == "fast":
        marked = deepcopy(tokenizer)
        marked.add_tokens(MARKERS)
        return marked
    return KimiLike() if request.param == "tiktoken" else mistral_tokenizer(request.param)


@pytest.fixture(scope="module")
def any_vocabulary(any_tokenizer):
    return Vocabulary.from_tokenizer(any_tokenizer, len(any_tokenizer) + 5)


def test_tokens_have_the_bytes_and_the_ids_of_the_tokenizers_own(any_tokenizer, any_vocabulary):
    own = any_tokenizer.encode(TEXT, add_special_tokens=False)
    text = any_vocabulary.join(own)
    assert text in (TEXT.encode(), b" " + TEXT.encode())  # SentencePiece puts a space first
    assert any_vocabulary.tokenize(text) == own
    assert any_vocabulary.tokens[len(any_tokenizer) :] == [b""] * 5


def test_the_masks_pass_a_document_and_keep_control_tokens_out_of_its_strings(any_vocabulary):
    names = " ".join(list(any_vocabulary.controls.values())[-8:])
    document = json.dumps({"name": f"Zoë {names}", "age": 120}, ensure_ascii=False)
    matcher = compile_schema(record(name=STRING, age=INTEGER), any_vocabulary).start()
    for token in any_vocabulary.tokenize(document.encode()):
        allowed = matcher.allowed()
        assert allowed[token] and not allowed[list(any_vocabulary.controls)].any()
        matcher.advance(token)
    assert matcher.allowed()[any_vocabulary.end_tokens[0]]


def test_a_familys_markers_are_control_tokens(any_tokenizer, any_vocabulary):
    is_mistrals = hasattr(any_tokenizer, "instruct")
    for marker in ["[TOOL_CALLS]", "[INST]"] if is_mistrals else MARKERS:
        (token,) = any_vocabulary.encode(marker)
        assert any_vocabulary.controls[token] == marker
        assert (token in any_vocabulary.hidden_controls) == is_mistrals


def test_a_tokenizer_that_does_not_tell_its_bytes_is_refused_by_name():
    tokenizer = KimiLike()
    size, tokenizer.model = len(tokenizer), None
    with pytest.raises(ValueError, match="KimiLike is not supported"):
        Vocabulary.from_tokenizer(tokenizer, size)
