"""Classifies a vocabulary's tokens by what they can do in JSON, such as closing a string.

Semantic masks and budgets use these classes to avoid trying every token at every step.
"""

import re
from collections.abc import Iterable

import numpy as np

from processors.tokens import bitmask
from processors.tokens.bitmask import SparseMask
from processors.tokens.quotes import QUOTE, closing_quote
from processors.tokens.vocabulary import Vocabulary

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"?', re.DOTALL)
# Text that could be part of JSON, once each string has been replaced by a single quote.
_PLAUSIBLE_STRUCTURE = re.compile(rb'(?:[\s\[\]{}\w.+"-]|,(?!,)|:(?!:))*')


class TokenIndex:
    """Maps byte strings to tokens. It knows each key's prefixes, so it can serve as a trie."""

    def __init__(self, entries: Iterable[tuple[bytes, int]]) -> None:
        self._tokens: dict[bytes, list[int]] = {}
        for key, token in entries:
            for size in range(len(key)):
                self._tokens.setdefault(key[:size], [])
            self._tokens.setdefault(key, []).append(token)

    def get(self, key: bytes) -> list[int] | None:
        """The tokens under `key`, which may be none. Returns None if no key starts with `key`."""
        return self._tokens.get(key)


class TokenKinds:
    """The classes of one vocabulary's tokens. Get it with `vocabulary.cached(TokenKinds)`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        where, texts = vocabulary.where, vocabulary.tokens
        self.ends = bitmask.from_tokens(vocabulary.end_tokens, vocabulary.size)
        self.single_bytes = where(lambda text: len(text) == 1)
        # Plain tokens are whole characters with no quote or backslash, so they stay in a string.
        self.plain = where(lambda text: not re.search(rb'["\\]', text) and is_valid_utf8(text))
        self.with_quote = where(lambda text: b'"' in text)
        # Inside a string, these tokens close it, unless an escape is unfinished.
        self.closing_string = where(lambda text: closing_quote(text) is not None)
        # Outside a string, these tokens open one and stay inside it.
        self.opening_string = where(re.compile(rb'\s*"[^"]*').fullmatch)
        # `\u` and `\/` can spell a character differently from json.dumps. These three classes hold
        # the tokens that contain such an escape, continue one after a backslash, or may begin one.
        self.with_optional_escape = where(re.compile(rb"\\[u/]").search)
        self.continuing_optional_escape = where(re.compile(rb"[u/]").match)
        self.ending_in_backslash = where(lambda text: text.endswith(b"\\"))

        quote_offsets = {
            token: [offset for offset, byte in enumerate(texts[token]) if byte == QUOTE]
            for token in bitmask.tokens_in(self.with_quote)
        }
        # Two indexes find the tokens that would complete a given string. The first has each token
        # under its text up to each of its quotes: `ed",` is under `ed"`.
        self.by_string_end = TokenIndex(
            (texts[token][: offset + 1], token)
            for token, offsets in quote_offsets.items()
            for offset in offsets
        )
        # The second has a token with two quotes under the string between: `,"a":` is under `"a"`.
        self.by_whole_string = TokenIndex(
            (texts[token][offsets[0] : offsets[1] + 1], token)
            for token, offsets in quote_offsets.items()
            if len(offsets) == 2
        )
        # These tokens can complete a string in ways that neither index shows.
        many_quotes = where(lambda text: text.count(b'"') > 2)
        self.unindexed = SparseMask(many_quotes | (self.with_optional_escape & self.with_quote))

        counts = np.array([_count_choices(text) for text in texts])
        self.choice_counts: list[int] = counts.tolist()  # indexed by token
        # Entry n is the mask of the tokens that may make more than n choices.
        self.with_more_choices_than = [bitmask.pack(counts > n) for n in range(counts.max())]


def is_valid_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def _count_choices(text: bytes) -> int:
    """The most choices of a member, an item or a value that a token can make.

    Every token counts one, and each `,`, `:`, `[` or `{` outside a string adds one, so `},{"`
    counts three. The token may start outside a string, inside one, or after a backslash.
    """
    if not re.search(rb"[,:\[{]", text):
        return 1
    structures = (_STRING.sub(b'"', context + text) for context in (b"", b'"', b'"\\'))
    plausible = filter(_PLAUSIBLE_STRUCTURE.fullmatch, structures)
    return 1 + max((sum(map(structure.count, b",:[{")) for structure in plausible), default=0)
