"""The classes of token that guards and closing single out, found once a vocabulary."""

import re
from collections.abc import Iterable

import numpy as np

from processors.tokens import bitmask
from processors.tokens.bitmask import SparseMask
from processors.tokens.quotes import QUOTE, closing_quote
from processors.tokens.vocabulary import Vocabulary

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_OUTSIDE_STRINGS = re.compile(rb'(?:[\s\[\]{}\w.+"-]|,(?!,)|:(?!:))*')


class TokenIndex:
    """Tokens by a piece of their text, which can be looked up a byte at a time."""

    def __init__(self, entries: Iterable[tuple[bytes, int]]) -> None:
        self._tokens: dict[bytes, list[int]] = {}
        for piece, token in entries:
            for size in range(len(piece)):
                self._tokens.setdefault(piece[:size], [])
            self._tokens.setdefault(piece, []).append(token)

    def get(self, piece: bytes) -> list[int] | None:
        """None if no piece even starts like this."""
        return self._tokens.get(piece)


class TokenKinds:
    def __init__(self, vocabulary: Vocabulary) -> None:
        where, tokens = vocabulary.where, vocabulary.tokens
        self.ends = bitmask.of_tokens(vocabulary.end_tokens, vocabulary.size)
        self.single_bytes = where(lambda text: len(text) == 1)
        # Whole characters that cannot end a string or start an escape.
        self.plain = where(_is_whole_text)
        self.quoting = where(lambda text: b'"' in text)
        # Those of them that end a string, unless an escape is open.
        self.closing = where(lambda text: closing_quote(text) is not None)
        # From outside a string, these only start one.
        self.opening = where(re.compile(rb'\s*"[^"]*').fullmatch)
        # These start an escape that json.dumps might not write, or go on with one.
        self.respelling = where(re.compile(rb"\\[u/]").search)
        self.after_backslash = where(re.compile(rb"[u/]").match)
        self.ending_in_backslash = where(lambda text: text.endswith(b"\\"))
        # Tokens that can repeat a string in ways that the two indexes below do not show.
        many_quotes = where(lambda text: text.count(b'"') > 2)
        self.intricate = SparseMask(many_quotes | self.respelling & self.quoting)

        quotes = {
            token: [place for place, byte in enumerate(tokens[token]) if byte == QUOTE]
            for token in bitmask.tokens_in(self.quoting)
        }
        # By the end of a string that they write, and by a whole string that they hold.
        self.finishing = TokenIndex(
            (tokens[token][: place + 1], token) for token in quotes for place in quotes[token]
        )
        self.holding = TokenIndex(
            (tokens[token][places[0] : places[1] + 1], token)
            for token, places in quotes.items()
            if len(places) == 2
        )
        # Entry n has the tokens that may make more than n choices.
        choices = np.array([_choices(text) for text in tokens])
        self.choices: list[int] = choices.tolist()
        self.choosing = [bitmask.pack(choices > count) for count in range(choices.max())]


def _is_whole_text(text: bytes) -> bool:
    return not re.search(rb'["\\]', text) and text.decode(errors="ignore").encode() == text


def _choices(text: bytes) -> int:
    """How many members, items and values a token can begin, as `},{"` begins two and a key."""
    if not re.search(rb"[,:\[{]", text):
        return 1
    readings = (_STRING.sub(b'"', start + text) for start in (b"", b'"', b'"\\'))
    possible = filter(_OUTSIDE_STRINGS.fullmatch, readings)
    return 1 + max((sum(map(each.count, b",:[{")) for each in possible), default=0)
