"""Converts each kind of tokenizer that vLLM uses into an llguidance tokenizer.

A *control token* is a special token or a marker of a chat format, such as `<think>`. The converted
tokenizer never produces one from text, so a document can hold a marker's name as ordinary text.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llguidance import LLTokenizer, TokenizerWrapper

# Control tokens are renamed with this prefix, so that no document's text encodes to them.
_CONTROL_PREFIX = "\x00\x01"
# Matches the added tokens that are markers without being flagged as special, such as <think>,
# ]<]minimax[>[, [ARGS] and DeepSeek's DSML.
_MARKER = re.compile(r".?<.+>.?|\[[A-Z_/]{4,}\]|\uff5c.+\uff5c")


class ConvertedTokenizer(NamedTuple):
    ll_tokenizer: LLTokenizer
    controls: dict[int, str]  # the name of each control token
    hidden_controls: set[int]  # the control tokens that are left out of a reply's prose


def convert(tokenizer: Any, size: int, end_tokens: list[int]) -> ConvertedTokenizer:
    """Converts a tokenizer. Raises ValueError if its kind does not expose its tokens' bytes."""
    if hasattr(tokenizer, "backend_tokenizer"):
        return _from_fast(tokenizer, size, end_tokens)
    # Mistral's tokenizer is wrapped by transformers, and vLLM wraps that again.
    inner: Any = getattr(getattr(tokenizer, "transformers_tokenizer", tokenizer), "tokenizer", None)
    if hasattr(inner, "instruct_tokenizer"):
        return _from_mistral(inner.instruct_tokenizer.tokenizer, size, end_tokens)
    return _from_slow(tokenizer, size, end_tokens)


def _from_fast(tokenizer: Any, size: int, end_tokens: list[int]) -> ConvertedTokenizer:
    """Converts a Hugging Face fast tokenizer, by renaming the control tokens in its JSON."""
    spec = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    added, pieces = spec["added_tokens"], spec["model"]["vocab"]
    for token in set(end_tokens) - {entry["id"] for entry in added}:
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        added.append({"id": token, "content": tokenizer.convert_ids_to_tokens(token), **flags})
    controls = {}
    hidden = {entry["id"] for entry in added if entry.get("special")} | set(end_tokens)
    for entry in added:
        token, name = entry["id"], entry["content"]
        if token in hidden or _MARKER.fullmatch(name):
            controls[token] = name
            entry.update(content=_CONTROL_PREFIX + name, special=True)
            if isinstance(pieces, list):  # A Unigram model lists [piece, score] by token.
                if token < len(pieces):
                    pieces[token] = [_CONTROL_PREFIX + name, 0.0]
            elif pieces.get(name) == token:
                pieces[_CONTROL_PREFIX + name] = pieces.pop(name)
    if merges := spec["model"].get("merges"):  # Drop the merges that involve a renamed piece.
        merges[:] = [pair for pair in merges if all(p in pieces for p in (*pair, "".join(pair)))]
    ll_tokenizer = LLTokenizer(json.dumps(spec), n_vocab=size, eos_token=end_tokens)
    return ConvertedTokenizer(ll_tokenizer, controls, hidden)


def _from_mistral(tokenizer: Any, size: int, end_tokens: list[int]) -> ConvertedTokenizer:
    """Converts Mistral's older SentencePiece tokenizer, or Tekken.

    Tekken is a tiktoken encoding whose ids are shifted up by a block of control tokens.
    """
    if not hasattr(tokenizer._model, "_mergeable_ranks"):
        return _from_sentencepiece(tokenizer._model, size, end_tokens, added={}, visible=set())
    id_offset = tokenizer.num_special_tokens
    controls = {token: tokenizer.id_to_piece(token) for token in range(id_offset)}
    ll_tokenizer = _from_tiktoken(tokenizer._model, size, end_tokens, controls, id_offset=id_offset)
    return ConvertedTokenizer(ll_tokenizer, controls, set(controls))


def _from_slow(tokenizer: Any, size: int, end_tokens: list[int]) -> ConvertedTokenizer:
    """Converts a model's own Python class, such as Kimi's, that wraps tiktoken or SentencePiece."""
    added = tokenizer.added_tokens_decoder
    names = {token: each.content for token, each in added.items()}
    visible = {token for token, each in added.items() if not each.special} - set(end_tokens)
    for model in vars(tokenizer).values():  # Each class keeps its model under a different name.
        if hasattr(model, "_mergeable_ranks"):
            controls = {token: name for name, token in model._special_tokens.items()} | names
            ll_tokenizer = _from_tiktoken(model, size, end_tokens, controls)
            return ConvertedTokenizer(ll_tokenizer, controls, controls.keys() - visible)
        if hasattr(model, "serialized_model_proto") and _has_the_same_ids(tokenizer, model):
            return _from_sentencepiece(model, size, end_tokens, added=names, visible=visible)
    raise ValueError(
        f"{type(tokenizer).__name__} is not supported: a tokenizer must be a fast one, Mistral's, "
        "or keep the ids of a tiktoken or SentencePiece model"
    )


def _has_the_same_ids(tokenizer: Any, model: Any) -> bool:
    middle = model.get_piece_size() // 2
    return tokenizer.convert_ids_to_tokens(middle) == model.id_to_piece(middle)


def _from_tiktoken(
    encoding: Any, size: int, end_tokens: list[int], controls: dict[int, str], id_offset: int = 0
) -> LLTokenizer:
    return LLTokenizer.from_tiktoken(  # type: ignore[attr-defined]
        encoder={text: rank + id_offset for text, rank in encoding._mergeable_ranks.items()},
        special_tokens={_CONTROL_PREFIX + name: token for token, name in controls.items()},
        pattern=encoding._pat_str,
        eos_token=end_tokens,
        n_vocab=size,
    )


@dataclass
class _PythonTokenizer:
    """The interface that llguidance's `TokenizerWrapper` needs from a tokenizer in Python."""

    tokens: list[bytes]
    special_token_ids: list[int]
    encode: Callable[[str], list[int]]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return self.encode(text.decode(errors="replace"))


def _from_sentencepiece(
    original: Any, size: int, end_tokens: list[int], *, added: dict[int, str], visible: set[int]
) -> ConvertedTokenizer:
    """Converts a SentencePiece model. Of the `added` tokens, prose shows only the `visible`."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    spec = ModelProto.FromString(original.serialized_model_proto())
    # A document's text is encoded in parts, which must keep their spaces and gain none.
    spec.normalizer_spec.add_dummy_prefix = spec.normalizer_spec.remove_extra_whitespaces = False
    model = type(original)(model_proto=spec.SerializeToString())
    controls, texts = dict(added), [b""] * size
    for token in range(model.get_piece_size()):
        piece = model.id_to_piece(token)
        if model.is_control(token) or model.is_unknown(token) or token in end_tokens:
            controls.setdefault(token, piece)
        elif model.is_byte(token):
            texts[token] = bytes.fromhex(piece[3:5])  # The piece looks like <0x0A>.
        else:
            texts[token] = piece.replace("\u2581", " ").encode()
    padding = {token: f"<[{token}]>" for token, text in enumerate(texts) if not text}
    for token, name in (padding | controls).items():
        texts[token] = (_CONTROL_PREFIX + name).encode()
    wrapped = _PythonTokenizer(
        tokens=texts,
        special_token_ids=list(padding | controls),
        encode=model.encode,
        eos_token_id=end_tokens[0],
    )
    ll_tokenizer = LLTokenizer(TokenizerWrapper(wrapped), eos_token=end_tokens)
    return ConvertedTokenizer(ll_tokenizer, controls, controls.keys() - visible)
