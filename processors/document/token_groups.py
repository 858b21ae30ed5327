"""Sorts tokens into groups that leave the same ending to write, so that one is tried for each.

Inside a string or a number, a token matters only by what the terms there can still become. Where
keys or items must differ its text matters too, if it leads towards one that is already there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import is_endless
from processors.document.parse_state import IN_ATOM, IN_RAW_TEXT, ParseState
from processors.document.spelling import code_points_from
from processors.document.text_sets import SeenValues
from processors.regex.terms import NOTHING
from processors.tokens.quotes import closing_quote


class Group(NamedTuple):
    tokens: list[int]
    must_differ: bool  # their text is part of a key or an item that a later one may not repeat


class TokenGrouper:
    def __init__(self, walker: IncrementalParser, position: ParseState) -> None:
        self._walker, self._position = walker, position
        self._entered: dict[bytes, tuple[ParseState, SeenValues] | None] = {}
        self._known = walker.known(position)

    def groups(self, tokens: Iterable[int], texts: list[bytes]) -> list[Group]:
        """In the order of their first tokens."""
        groups: dict[Hashable, Group] = {}
        for token in tokens:
            effect, must_differ = self._effect(texts[token])
            if (key := effect or token) not in groups:
                groups[key] = Group([], must_differ)
            groups[key].tokens.append(token)
        return list(groups.values())

    def _effect(self, data: bytes) -> tuple[Hashable | None, bool]:
        """What the token shares with its group, or None if it is like no other."""
        position, known = self._position, self._known
        lead = ending = b""
        if not position.in_string and position.mode is not IN_RAW_TEXT:
            lead, quote, content = data.partition(b'"')
            if content and (entered := self._enter(lead + quote)):
                (position, known), data, lead = entered, content, lead + quote
            elif position.mode is not IN_ATOM or not data.isdigit() or position.frame.histories:
                return None, False
            else:
                lead = b""
        if position.in_string and (end := closing_quote(position.pending + data)) is not None:
            end -= len(position.pending)
            data, ending = data[:end], data[end:]
        after = self._walker.walk(position, data)
        if after is None:
            return None, False
        must_differ = bool(after.text)
        if must_differ:
            start = after.text if after.in_escape else after.text + after.pending
            may_be_needed = after.frame.entangled and (ending or not _all_endless(position))
            if may_be_needed or ending.count(b'"') > 2 or known.count(start):
                return None, True
        return (lead, *_outlook(after), ending), must_differ

    def _enter(self, lead: bytes) -> tuple[ParseState, SeenValues] | None:
        """The start of the string that `lead` opens."""
        if lead not in self._entered:
            position = self._walker.walk(self._position, lead)
            self._entered[lead] = position and (position, self._walker.known(position))
        return self._entered[lead]


def _all_endless(position: ParseState) -> bool:
    return all(rest is NOTHING or is_endless(rest) for rest in position.rests)


def _outlook(position: ParseState) -> tuple[Hashable, ...]:
    """What may follow. Unfinished characters are alike if no term tells their endings apart."""
    rests, pending = position.rests, position.pending
    if pending and not position.in_escape:
        first, end, missing = code_points_from(pending)
        if all(bisect_right(rest.cuts, first) == bisect_left(rest.cuts, end) for rest in rests):
            return tuple(rest.derive(first) for rest in rests), missing
    return rests, pending
