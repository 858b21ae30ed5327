"""Sets of tokens by the bytes that they hold. Each is built once, by `Vocabulary.table`."""

from functools import reduce

import numpy as np

from processors.notation.lexicon import CONTROL
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

_ALL_BYTES = bytes(range(256))


def intricate(vocabulary: Vocabulary) -> Mask:
    """The tokens that can end one string and hold another."""
    return vocabulary.where(lambda text: text.count(b'"') + text.count(b"'") > 2)


def holders(vocabulary: Vocabulary) -> list[Mask]:
    """For each byte, the tokens that hold it."""
    texts = vocabulary.tokens
    holds = np.zeros((256, vocabulary.size), np.bool_)
    owners = np.repeat(np.arange(vocabulary.size), list(map(len, texts)))
    holds[np.frombuffer(b"".join(texts), np.uint8), owners] = True
    return [bitmask.pack(row) for row in holds]


def holding(vocabulary: Vocabulary, any_of: bytes) -> Mask:
    masks = vocabulary.table(holders)
    return reduce(np.bitwise_or, (masks[b] for b in any_of), np.zeros_like(masks[0]))


def without(vocabulary: Vocabulary, special: bytes) -> Mask:
    """Control tokens are left out too."""
    return vocabulary.table(holding, _ALL_BYTES) & ~holding(vocabulary, special)


def made_of(vocabulary: Vocabulary, allowed: bytes) -> Mask:
    return without(vocabulary, _ALL_BYTES.translate(None, allowed))


def starting_with(vocabulary: Vocabulary, firsts: bytes) -> Mask:
    tokens = [token for first in firsts for token in vocabulary.extensions(bytes([first]))]
    return bitmask.of_tokens(tokens, vocabulary.size)


def staying(vocabulary: Vocabulary, stops: tuple[bytes, ...], barred: bytes, held: bytes) -> Mask:
    """The tokens that do not end this content."""
    staying = without(vocabulary, barred + b"".join(stop for stop in stops if len(stop) == 1))
    bitmask.forbid(staying, finishing(vocabulary, stops, held))
    return staying


def finishing(vocabulary: Vocabulary, stops: tuple[bytes, ...], held: bytes) -> list[int]:
    """The tokens of text that complete a stop of several bytes."""
    return [
        token
        for stop in stops
        if len(stop) > 1 and CONTROL not in stop
        for token in bitmask.tokens_in(holding(vocabulary, stop[-1:]))
        if stop in held + vocabulary.tokens[token]
    ]
