"""A request's keys: hashes of what a replica may hold for it, from the most shared to its own.

Each key covers those before it, and is the same in every process.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple
from zlib import crc32

from deployments.protocol.content import Image, parts_of
from deployments.protocol.requests import Chat, ReplicaRequest

CUTS = (512, 2048, 8192, 32768)  # a text has a key for each length that it reaches, in bytes
BYTES_PER_TOKEN = 4
MOST_MESSAGES = 64  # that are read

Piece = str | bytes
Kind = Literal[
    "shared",  # an adapter, grammars or a system prompt
    "opening",  # a first turn or a raw prompt, which may never come again
    "conversation",  # one that has been answered before
]


class PrefixHash(NamedTuple):
    hash: int
    kind: Kind


def keys_of(request: ReplicaRequest) -> Iterator[PrefixHash]:
    """The salt splits the prefix cache, so it changes the keys of the text, and no others."""
    generation, prompts = request.generation, request.generation.prompts
    so_far = 0
    for name in filter(None, (request.adapter, "".join(request.keys))):
        yield PrefixHash(so_far := crc32(_encoded(name), so_far), "shared")
    so_far = crc32(_encoded(generation.cache_salt or ""), so_far)
    system: Iterable[bytes] = ()
    if isinstance(prompts, Chat):
        turns = prompts.messages[:MOST_MESSAGES]
        if turns[0]["role"] == "system":
            system, turns = _cut(_pieces(turns[:1])), turns[1:]
        own = _cut(_pieces(turns))
        is_answered = any(each["role"] == "assistant" for each in turns)
    else:
        own = _cut([prompts[0]]) if isinstance(prompts[0], str) else _cut_tokens(prompts[0])
        is_answered = False
    for part in system:
        yield PrefixHash(so_far := crc32(part, so_far), "shared")
    for part in own:
        yield PrefixHash(
            so_far := crc32(part, so_far), "conversation" if is_answered else "opening"
        )


def _encoded(piece: Piece) -> bytes:
    return piece.encode(errors="replace") if isinstance(piece, str) else piece


def _pieces(messages: list[dict[str, Any]]) -> Iterator[Piece]:
    for message in messages:
        calls = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
        for part in chain(parts_of(message["content"]), calls):
            yield part.source if isinstance(part, Image) else part


def _cut(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """The text between one cut and the next. A later turn adds keys, and changes none."""
    text, start, pieces = b"", 0, iter(pieces)
    for end in CUTS:
        while len(text) < end:
            if (piece := next(pieces, None)) is None:
                return
            text += _encoded(piece[: CUTS[-1]])
        yield text[start:end]
        start = end


def _cut_tokens(tokens: list[int]) -> Iterator[bytes]:
    for cut in CUTS:
        if len(tokens) >= (end := cut // BYTES_PER_TOKEN):
            yield b"%d" % hash(tuple(tokens[:end]))
