"""Sets of tokens, selected by the bytes in them. Control tokens are in none of these sets.

Each function takes the vocabulary first, so that `Vocabulary.cached` can cache its result.
"""

from functools import reduce

import numpy as np

from processors.notation.control_tokens import CONTROL_START_BYTE
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

_ALL_BYTES = bytes(range(256))


def with_many_quotes(vocabulary: Vocabulary) -> Mask:
    """The tokens with three or more quotation marks: they can end one string and hold another."""
    return vocabulary.where(lambda text: text.count(b'"') + text.count(b"'") > 2)


def by_contained_byte(vocabulary: Vocabulary) -> list[Mask]:
    """For each of the 256 bytes, the tokens that contain it."""
    texts = vocabulary.tokens
    contains = np.zeros((256, vocabulary.size), np.bool_)
    token_of_each_byte = np.repeat(np.arange(vocabulary.size), list(map(len, texts)))
    contains[np.frombuffer(b"".join(texts), np.uint8), token_of_each_byte] = True
    return [bitmask.pack(row) for row in contains]


def containing_any(vocabulary: Vocabulary, wanted: bytes) -> Mask:
    masks = vocabulary.cached(by_contained_byte)
    return reduce(np.bitwise_or, (masks[byte] for byte in wanted), np.zeros_like(masks[0]))


def containing_none(vocabulary: Vocabulary, unwanted: bytes) -> Mask:
    text_tokens = vocabulary.cached(containing_any, _ALL_BYTES)
    return text_tokens & ~containing_any(vocabulary, unwanted)


def containing_only(vocabulary: Vocabulary, allowed: bytes) -> Mask:
    return containing_none(vocabulary, _ALL_BYTES.translate(None, allowed))


def starting_with_any(vocabulary: Vocabulary, first_bytes: bytes) -> Mask:
    tokens = [token for byte in first_bytes for token in vocabulary.extensions(bytes([byte]))]
    return bitmask.from_tokens(tokens, vocabulary.size)


def staying_in_content(
    vocabulary: Vocabulary, terminators: tuple[bytes, ...], forbidden: bytes, partial_match: bytes
) -> Mask:
    """The tokens that do not end a `StringContent` step whose text ends with `partial_match`."""
    one_byte_terminators = b"".join(each for each in terminators if len(each) == 1)
    tokens = containing_none(vocabulary, forbidden + one_byte_terminators)
    bitmask.forbid(tokens, completing_terminator(vocabulary, terminators, partial_match))
    return tokens


def completing_terminator(
    vocabulary: Vocabulary, terminators: tuple[bytes, ...], partial_match: bytes
) -> list[int]:
    """The tokens that, after `partial_match`, complete a plain-text terminator of several bytes."""
    return [
        token
        for terminator in terminators
        if len(terminator) > 1 and CONTROL_START_BYTE not in terminator
        for token in bitmask.tokens_in(containing_any(vocabulary, terminator[-1:]))
        if terminator in partial_match + vocabulary.tokens[token]
    ]
