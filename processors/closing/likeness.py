"""Sorts tokens into groups that leave the same ending to write, so closing tries one of each.

Inside a string or a number, a token matters only by what the terms there can still become. Where
keys or items must differ its text matters too, if it leads towards one that is already there.
"""

from bisect import bisect_left, bisect_right
from codecs import utf_8_decode
from collections.abc import Hashable
from typing import NamedTuple

from processors.document.scalars import code_points_from
from processors.document.walker import (
    ATOM,
    KEY,
    RAW,
    Position,
    Walker,
    canonical_start,
    closing_quote,
    in_escape,
)
from processors.regex.terms import Term
from processors.schema.graph import Graph

APART = None  # the kind of a token that is like no other


class Kind(NamedTuple):
    shared: Hashable
    may_repeat: bool  # a key or an item that the ending has yet to write


class Likeness:
    """Two of these with equal `facts` sort tokens in the same way."""

    def __init__(self, walker: Walker, graph: Graph, position: Position) -> None:
        self._walker, self._graph, self._position = walker, graph, position
        self._entered: dict[bytes, Likeness | None] = {}
        level, mode, text = position
        self._must_differ = mode is KEY or level.members is not None
        self._terms: tuple[Term, ...] = ()
        self.facts: object = position
        self.known = self._rests_of_known() if self._must_differ and position.in_string else []
        is_cramped = self._must_differ and (level.cramped or mode is ATOM)
        if is_cramped or not (position.in_string or mode is ATOM or mode is RAW):
            return
        decoded, size = utf_8_decode(text, "strict", False)
        self._terms = tuple(term.after(decoded) for term in walker.terms(position))
        self._partial, self._in_escape = text[size:], position.in_string and in_escape(text)
        if not self._must_differ:
            self.facts = (level, self._terms, self._partial, self._in_escape)

    def of(self, data: bytes) -> Kind | None:
        mode = self._position.mode
        if not self._terms:
            return self._of_opening(data)
        if mode is ATOM and not data.isdigit():
            return APART
        end = closing_quote(self._position.text, data) if self._position.in_string else None
        inside, ending = data[:end], b"" if end is None else data[end:]
        if self._must_differ and (not inside or self._may_lead_to_known(inside)):
            return APART
        text = self._partial + inside
        decoded, size = utf_8_decode(text, "strict", False)
        terms = [term.after(decoded) for term in self._terms]
        missing = 0
        if partial := text[size:]:
            first, end, missing = code_points_from(partial)
            if any(bisect_right(t.cuts, first) != bisect_left(t.cuts, end) for t in terms):
                return APART
            terms = [term.derive(first) for term in terms]
        return Kind((*terms, missing, ending), self._must_differ)

    def _of_opening(self, data: bytes) -> Kind | None:
        """For a token that starts a string and goes on in it."""
        before, quote, rest = data.partition(b'"')
        if not rest or self._position.in_string or self._position.mode is RAW:
            return APART
        if before not in self._entered:
            position = self._walker.walk(self._position, before + quote)
            self._entered[before] = position and Likeness(self._walker, self._graph, position)
        inner = self._entered[before]
        found = inner.of(rest) if inner and inner._terms else APART
        return found and Kind((before, found.shared), found.may_repeat)

    def _rests_of_known(self) -> list[bytes]:
        """What would make the string one that is listed or already written."""
        level, mode, text = self._position
        known = level.taken()
        if mode is KEY:
            known = [*level.open_keys, *(key for rival in level.rivals for key, _ in rival)]
            for _, state, _ in level.threads:
                named, _, last = self._graph.options(state)
                known += [*named, *last.reserved, *self._graph.states[state].reserved]
        start = canonical_start(text)
        return sorted({k[len(start) :] for k in known if type(k) is bytes and k.startswith(start)})

    def _may_lead_to_known(self, inside: bytes) -> bool:
        if self._in_escape or b"\\" in inside:
            return bool(self.known)
        index = bisect_left(self.known, inside)
        return index < len(self.known) and self.known[index].startswith(inside)
