"""Finds the tokens that open a string and write a part of it too, such as ` "$` or `":"",`.

Which tokens those are depends on the schema alone, so all its requests share the result. Each
request then only checks whether its own text has such a start.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import IN_STRING, ParseState
from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.quotes import QUOTE, closing_quote
from processors.tokens.vocabulary import Vocabulary

MAX_CACHED_POSITIONS = 256


class StringStart(NamedTuple):
    content: bytes
    is_whole: bool  # The token closes the string too.


# The tokens that write each start, by the position just after the opening quote.
OpeningTokens = dict[ParseState, dict[StringStart, list[int]]]


class StringOpeners:
    def __init__(self, parser: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._parser, self._vocabulary = parser, vocabulary
        self._cache: dict[Hashable, OpeningTokens] = {}

    def in_shared_mask(self, position: ParseState, mask: TokenMask) -> OpeningTokens:
        """Like `in_mask`, for a mask from the table of states. The result is cached."""
        key = opening_key(position, mask)
        if (found := self._cache.get(key)) is None:
            if len(self._cache) >= MAX_CACHED_POSITIONS:
                self._cache.clear()
            bits = self._vocabulary.cached(MaskPool).bits_of(mask)
            found = self._cache[key] = self.in_mask(position, bits)
        return found

    def in_mask(self, position: ParseState, mask: Mask) -> OpeningTokens:
        after_one_quote, after_two_quotes = self._vocabulary.cached(_with_text_after_quotes)
        closes_first = position.in_string and not position.in_escape
        candidates = after_two_quotes if closes_first else after_one_quote
        found: OpeningTokens = defaultdict(lambda: defaultdict(list))
        parsed: dict[bytes, ParseState | None] = {}
        for token in bitmask.tokens_in(mask & candidates):
            text = self._vocabulary.tokens[token]
            for opened, rest in self.strings_opened(position, text, parsed):
                if rest:
                    end = closing_quote(rest)
                    found[opened][StringStart(rest[:end], is_whole=end is not None)].append(token)
        return found

    def strings_opened(
        self, position: ParseState, token: bytes, parsed: dict[bytes, ParseState | None]
    ) -> Iterator[tuple[ParseState, bytes]]:
        """For each string value that the token opens, its start and the token's later bytes.

        `parsed` caches the position after each prefix of a token that ends in a quote.
        """
        for end in (index + 1 for index, byte in enumerate(token) if byte == QUOTE):
            if token[:end] not in parsed:
                before = self._parser.parse(position, token[: end - 1])
                after = before and not before.in_string and self._parser.parse(before, b'"')
                parsed[token[:end]] = after if after and after.mode is IN_STRING else None
            if opened := parsed[token[:end]]:
                yield opened, token[end:]


def opening_key(position: ParseState, mask: TokenMask) -> Hashable:
    """A key that two positions share only if their tokens open the same strings."""
    # With one slot, what may follow a string does not depend on its content.
    frame = position.frame
    is_plain = position.mode is IN_STRING and len(frame.slots) == 1 and not frame.histories
    return mask, (frame if is_plain and not position.pending else position)


def _with_text_after_quotes(vocabulary: Vocabulary) -> tuple[Mask, Mask]:
    """Two masks: the tokens with text after a first quote, and those with text after a second."""
    one, two = (re.compile(pattern, re.DOTALL) for pattern in (rb'".', rb'".*".'))
    return vocabulary.where(one.search), vocabulary.where(two.search)
