"""Hashes of what a replica may have cached for a request, from the most widely shared part on.

Each hash covers those before it, and is the same in every process.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple
from zlib import crc32

from deployments.protocol.content import Image, parts_of
from deployments.protocol.requests import Chat, ReplicaRequest

PREFIX_LENGTHS_BYTES = (512, 2048, 8192, 32768)  # a text has a hash at each that it reaches
BYTES_PER_TOKEN = 4
MAX_HASHED_MESSAGES = 64

Piece = str | bytes
PrefixKind = Literal[
    "shared",  # an adapter, grammars or a system prompt
    "opening",  # a first turn or a raw prompt, which may never come again
    "conversation",  # a chat that has an assistant's turn
]


class PrefixHash(NamedTuple):
    hash: int
    kind: PrefixKind


def prefix_hashes(request: ReplicaRequest) -> Iterator[PrefixHash]:
    """The salt divides only the prefix cache, so it changes only the hashes of text."""
    generation, prompts = request.generation, request.generation.prompts
    crc = 0
    for name in filter(None, (request.adapter, "".join(request.keys))):
        crc = crc32(_encoded(name), crc)
        yield PrefixHash(crc, "shared")
    crc = crc32(_encoded(generation.cache_salt or ""), crc)
    system: Iterable[bytes] = ()
    if isinstance(prompts, Chat):
        turns = prompts.messages[:MAX_HASHED_MESSAGES]
        if turns[0]["role"] == "system":
            system, turns = _text_blocks(_pieces(turns[:1])), turns[1:]
        own = _text_blocks(_pieces(turns))
        is_answered = any(each["role"] == "assistant" for each in turns)
    else:
        own = (
            _text_blocks([prompts[0]]) if isinstance(prompts[0], str) else _token_blocks(prompts[0])
        )
        is_answered = False
    for block in system:
        crc = crc32(block, crc)
        yield PrefixHash(crc, "shared")
    for block in own:
        crc = crc32(block, crc)
        yield PrefixHash(crc, "conversation" if is_answered else "opening")


def _encoded(piece: Piece) -> bytes:
    return piece.encode(errors="replace") if isinstance(piece, str) else piece


def _pieces(messages: list[dict[str, Any]]) -> Iterator[Piece]:
    for message in messages:
        calls = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
        for part in chain(parts_of(message["content"]), calls):
            yield part.source if isinstance(part, Image) else part


def _text_blocks(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """Splits the text at the prefix lengths. A later turn adds blocks, and changes none."""
    text, start, pieces = b"", 0, iter(pieces)
    for end in PREFIX_LENGTHS_BYTES:
        while len(text) < end:
            if (piece := next(pieces, None)) is None:
                return
            text += _encoded(piece[: PREFIX_LENGTHS_BYTES[-1]])
        yield text[start:end]
        start = end


def _token_blocks(tokens: list[int]) -> Iterator[bytes]:
    for length_bytes in PREFIX_LENGTHS_BYTES:
        if len(tokens) >= (end := length_bytes // BYTES_PER_TOKEN):
            yield b"%d" % hash(tuple(tokens[:end]))
