"""Reads each kind of tokenizer into llguidance's, in which no text encodes to a control token."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llguidance import LLTokenizer, TokenizerWrapper

_HIDDEN = "\x00\x01"  # before a control token's name, so that no document's text encodes to it
# Added tokens that are syntax, though not marked special: <think>, ]<]minimax[>[, [ARGS], DSML.
_MARKER = re.compile(r".?<.+>.?|\[[A-Z_/]{4,}\]|\uff5c.+\uff5c")


class Tokens(NamedTuple):
    native: LLTokenizer
    controls: dict[int, str]
    silent: set[int]


def read(tokenizer: Any, size: int, ends: list[int]) -> Tokens:
    """Raises ValueError for a kind that does not tell the bytes of its tokens."""
    if hasattr(tokenizer, "backend_tokenizer"):
        return _fast(tokenizer, size, ends)
    # vLLM wraps transformers' wrapper of Mistral's own.
    inner = getattr(getattr(tokenizer, "transformers_tokenizer", tokenizer), "tokenizer", None)
    if hasattr(inner, "instruct_tokenizer"):
        return _mistral(inner.instruct_tokenizer.tokenizer, size, ends)  # type: ignore[union-attr]
    return _slow(tokenizer, size, ends)


def _fast(tokenizer: Any, size: int, ends: list[int]) -> Tokens:
    spec = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    added, pieces = spec["added_tokens"], spec["model"]["vocab"]
    for token in set(ends) - {entry["id"] for entry in added}:
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        added.append({"id": token, "content": tokenizer.convert_ids_to_tokens(token), **flags})
    controls = {}
    silent = {entry["id"] for entry in added if entry.get("special")} | set(ends)
    for entry in added:
        token, name = entry["id"], entry["content"]
        if token in silent or _MARKER.fullmatch(name):
            controls[token] = name
            entry.update(content=_HIDDEN + name, special=True)
            if isinstance(pieces, list):
                pieces[token : token + 1] = [[_HIDDEN + name, 0.0]] * (token < len(pieces))
            elif pieces.get(name) == token:
                pieces[_HIDDEN + name] = pieces.pop(name)
    if merges := spec["model"].get("merges"):
        merges[:] = [pair for pair in merges if all(p in pieces for p in (*pair, "".join(pair)))]
    return Tokens(LLTokenizer(json.dumps(spec), n_vocab=size, eos_token=ends), controls, silent)


def _mistral(tokenizer: Any, size: int, ends: list[int]) -> Tokens:
    """Tekken is tiktoken's encoding behind a block of control tokens. Before it: SentencePiece."""
    if not hasattr(tokenizer._model, "_mergeable_ranks"):
        return _sentencepiece(tokenizer._model, {}, set(), size, ends)
    offset = tokenizer.num_special_tokens
    controls = {token: tokenizer.id_to_piece(token) for token in range(offset)}
    native = _tiktoken(tokenizer._model, offset, controls, size, ends)
    return Tokens(native, controls, set(controls))


def _slow(tokenizer: Any, size: int, ends: list[int]) -> Tokens:
    """A model's own Python class, such as Kimi's, around tiktoken or SentencePiece."""
    added = tokenizer.added_tokens_decoder
    names = {token: each.content for token, each in added.items()}
    shown = {token for token, each in added.items() if not each.special} - set(ends)
    for model in vars(tokenizer).values():
        if hasattr(model, "_mergeable_ranks"):
            controls = {token: name for name, token in model._special_tokens.items()} | names
            native = _tiktoken(model, 0, controls, size, ends)
            return Tokens(native, controls, controls.keys() - shown)
        if hasattr(model, "serialized_model_proto") and _has_the_same_ids(tokenizer, model):
            return _sentencepiece(model, names, shown, size, ends)
    raise ValueError(
        f"{type(tokenizer).__name__} is not supported: a tokenizer must be a fast one, Mistral's, "
        "or keep the ids of a tiktoken or SentencePiece model"
    )


def _has_the_same_ids(tokenizer: Any, model: Any) -> bool:
    middle = model.get_piece_size() // 2
    return tokenizer.convert_ids_to_tokens(middle) == model.id_to_piece(middle)


def _tiktoken(
    encoding: Any, offset: int, controls: dict[int, str], size: int, ends: list[int]
) -> LLTokenizer:
    return LLTokenizer.from_tiktoken(  # type: ignore[attr-defined]
        encoder={text: rank + offset for text, rank in encoding._mergeable_ranks.items()},
        special_tokens={_HIDDEN + name: token for token, name in controls.items()},
        pattern=encoding._pat_str,
        eos_token=ends,
        n_vocab=size,
    )


@dataclass
class _Pieces:
    """What llguidance asks of a tokenizer that stays in Python."""

    tokens: list[bytes]
    special_token_ids: list[int]
    encode: Callable[[str], list[int]]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return self.encode(text.decode(errors="replace"))


def _sentencepiece(
    given: Any, added: dict[int, str], shown: set[int], size: int, ends: list[int]
) -> Tokens:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    spec = ModelProto.FromString(given.serialized_model_proto())
    # A document's text is encoded in parts, which must keep their spaces and gain none.
    spec.normalizer_spec.add_dummy_prefix = spec.normalizer_spec.remove_extra_whitespaces = False
    model = type(given)(model_proto=spec.SerializeToString())
    controls, texts = dict(added), [b""] * size
    for token in range(model.get_piece_size()):
        piece = model.id_to_piece(token)
        if model.is_control(token) or model.is_unknown(token) or token in ends:
            controls.setdefault(token, piece)
        elif model.is_byte(token):
            texts[token] = bytes.fromhex(piece[3:5])  # as in <0x0A>
        else:
            texts[token] = piece.replace("\u2581", " ").encode()
    padding = {token: f"<[{token}]>" for token, text in enumerate(texts) if not text}
    for token, name in (padding | controls).items():
        texts[token] = (_HIDDEN + name).encode()
    pieces = _Pieces(texts, list(padding | controls), model.encode, ends[0])
    native = LLTokenizer(TokenizerWrapper(pieces), eos_token=ends)
    return Tokens(native, controls, controls.keys() - shown)
