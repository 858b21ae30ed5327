"""Masks the tokens that would take an `x-verbatim` string off the request's text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from processors.document.position import IN_STRING, Position
from processors.document.walker import Walker
from processors.regex.terms import Words
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.quotes import QUOTE, closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding, Rules
from processors.verbatim.suffixes import Matches, Numbers
from processors.verbatim.token_trie import TokenTrie

MAX_TOKEN_BYTES = (
    32  # occurrences that go on alike for so long count as one. Longer tokens are masked
)
MANY_OCCURRENCES = 1000  # the mask of a piece with more is remembered


class Copy(NamedTuple):
    """A string in progress."""

    rules: frozenset[Rules]  # of the nodes that it may belong to
    matches: Matches
    words: tuple[bytes, ...]  # the rest of each listed string that it may be instead


class Copier:
    def __init__(self, binding: Binding, walker: Walker, vocabulary: Vocabulary) -> None:
        self._suffixes, self._walker, self._vocabulary = binding.suffixes, walker, vocabulary
        self._trie, self._kinds = vocabulary.table(TokenTrie), vocabulary.table(TokenKinds)
        self._rooms = {frozenset([rules]): rooms for rules, rooms in binding.rooms.items()}
        self._masks: dict[tuple[frozenset[Rules], Matches, bool], Mask] = {}
        self._starts: dict[tuple[int, ...], Copy | None] = {}
        self._first_verdicts: dict[tuple[Copy, bytes], bool] = {}
        self._after_one_quote, self._after_two_quotes = vocabulary.table(_with_content)
        for rules in list(self._rooms):  # now, and not while a batch waits
            self._continuations(Copy(rules, self._suffixes.everything, ()), may_close=True)

    def after(self, copy: Copy | None, old: Position, token: bytes, new: Position) -> Copy | None:
        if new.mode is not IN_STRING:
            return None
        if old.mode is IN_STRING and old.frame is new.frame:
            return copy and self._extended(copy, token)
        *_, (opened, content) = self._strings_opened(old, token, {})
        return (copy := self._start(opened)) and self._extended(copy, content)

    def apply(self, position: Position, copy: Copy | None, mask: Mask) -> None:
        if copy:
            mask &= self._allowed(position, copy)
        openers = self._after_two_quotes if position.in_string else self._after_one_quote
        if position.in_escape:
            openers = self._after_one_quote
        walked: dict[bytes, Position | None] = {}
        for token in bitmask.tokens_in(mask & openers):
            strings = self._strings_opened(position, self._vocabulary.tokens[token], walked)
            if not all(self._may_start(opened, content) for opened, content in strings):
                bitmask.forbid(mask, [token])

    def may_go_on(self, copy: Copy) -> bool:
        return bool(copy.words) or self._is_piece(copy)

    def may_close(self, copy: Copy) -> bool:
        return b'"' in copy.words or self._is_piece(copy)

    def _is_piece(self, copy: Copy) -> bool:
        first, last, length = copy.matches
        return bool((self._rooms_of(copy)[first:last] >= length).any())

    def _allowed(self, position: Position, copy: Copy) -> Mask:
        allowed = self._continuations(copy, may_close=not position.in_escape).copy()
        if position.frame.histories and not position.frame.is_object:
            bitmask.forbid(allowed, self._towards_repeats(position, copy))
        for rest in copy.words:
            bitmask.allow(allowed, self._vocabulary.prefixes(rest))
            bitmask.allow(allowed, self._kinds.finishing.get(rest) or ())
        return allowed

    def _continuations(self, copy: Copy, may_close: bool) -> Mask:
        key, (first, end, length) = (copy.rules, copy.matches, may_close), copy.matches
        if (mask := self._masks.get(key)) is not None:
            return mask
        is_new = self._suffixes.shared[first:end] < length + MAX_TOKEN_BYTES
        is_new[:1] = True
        groups = is_new.nonzero()[0]
        rooms = np.maximum.reduceat(self._rooms_of(copy)[first:end], groups) - length
        places = self._suffixes.starts[first:end][groups] + length
        places, rooms = places[rooms >= 0], np.minimum(rooms[rooms >= 0], MAX_TOKEN_BYTES)
        mask = self._trie.mask(self._suffixes.data, places, rooms, may_close)
        if len(groups) > MANY_OCCURRENCES or not length:
            self._masks[key] = mask
        return mask

    def _towards_repeats(self, position: Position, copy: Copy) -> Iterator[int]:
        """In a unique array, a piece must be able to grow into one that is not there yet."""
        earlier, suffixes, rooms = position.earlier(), self._suffixes, self._rooms_of(copy)
        for token in earlier.tokens_along(
            position.text + position.pending, self._vocabulary.spelled
        ):
            text = self._vocabulary.tokens[token]
            first, end, length = suffixes.narrowed(copy.matches, text)
            fitting = first + np.flatnonzero(rooms[first:end] >= length)
            spans = ((suffixes.starts[i], suffixes.starts[i] + rooms[i]) for i in fitting)
            is_closed = not position.in_escape and closing_quote(text) is not None
            if not is_closed and all(b'"%b"' % suffixes.data[a:b] in earlier for a, b in spans):
                yield token

    def _strings_opened(
        self, position: Position, token: bytes, walked: dict[bytes, Position | None]
    ) -> Iterator[tuple[Position, bytes]]:
        """The start of each string value that the token opens, and the token's bytes from there."""
        for end in (index + 1 for index, byte in enumerate(token) if byte == QUOTE):
            if token[:end] not in walked:
                before = self._walker.walk(position, token[: end - 1])
                after = before and not before.in_string and self._walker.walk(before, b'"')
                walked[token[:end]] = after if after and after.mode is IN_STRING else None
            if opened := walked[token[:end]]:
                yield opened, token[end:]

    def _may_start(self, opened: Position, content: bytes) -> bool:
        if not content or (start := self._start(opened)) is None:
            return True
        if (start, content) not in self._first_verdicts:
            end = closing_quote(content)
            copy = self._extended(start, content[:end])
            may = self.may_go_on if end is None else self.may_close
            self._first_verdicts[start, content] = may(copy)
        return self._first_verdicts[start, content]

    def _start(self, opened: Position) -> Copy | None:
        """None if the string need not be a piece: a union may leave that to the final check."""
        grammar, nodes = self._walker.grammar, tuple(slot.node for slot in opened.frame.slots)
        if nodes not in self._starts:
            rules, others = set(), []
            for index in nodes:
                node = grammar.verbatim.get(index)
                rules |= {node.rules} if node else set()
                scalars = node.others if node else grammar.graph.nodes[index].scalars
                others.append(scalars.derive(QUOTE))
            lists = [each for each in others if isinstance(each, Words)]
            words = tuple(text.encode() for each in lists for text in each.texts)
            start = Copy(frozenset(rules), self._suffixes.everything, words)
            self._starts[nodes] = start if rules and len(lists) == len(others) else None
        return self._starts[nodes]

    def _extended(self, copy: Copy, content: bytes) -> Copy:
        words = tuple(rest[len(content) :] for rest in copy.words if rest.startswith(content))
        return Copy(copy.rules, self._suffixes.narrowed(copy.matches, content), words)

    def _rooms_of(self, copy: Copy) -> Numbers:
        if copy.rules not in self._rooms:
            each = [self._rooms[frozenset([rules])] for rules in copy.rules]
            self._rooms[copy.rules] = np.max(each, axis=0)
        return self._rooms[copy.rules]


def _with_content(vocabulary: Vocabulary) -> tuple[Mask, Mask]:
    """The tokens that go on after a quote, and after a second one."""
    one, two = (re.compile(pattern, re.DOTALL) for pattern in (rb'".', rb'".*".'))
    return vocabulary.where(one.search), vocabulary.where(two.search)
