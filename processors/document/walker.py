"""Follows a document through its graph, for the guards and for closing.

The masks have already vouched for the syntax, so this only finds the values' edges. Positions are
immutable, which makes trying a token free of any undoing.
"""

import json
import re
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

from processors.regex.terms import Term
from processors.schema.grammar import Grammar
from processors.schema.graph import AGAIN
from processors.schema.strings import quote
from processors.tokens.quotes import closing_quote, ends_in_backslash

# A value, in a form that is hashable and equal exactly when JSON Schema says so: a Decimal, the
# canonical text of any other scalar, a tuple of items, or a frozenset of (key, value) pairs.
Value = Any
Thread = tuple[int, int, int]  # one reading of a container: its node, its state, its rounds
Slot = tuple[int, Thread]  # a node that the next value may be, and the thread after that value


class Mode(IntEnum):
    OPENED = 0  # after a bracket
    COMMA = 1  # after a comma; `text` holds what there is of the separator
    KEY = 2
    COLON = 3  # after a key; `text` likewise
    STRING = 4
    ATOM = 5  # in a number or a literal
    AFTER = 6  # after a value; at the top, `text` holds what there is of the tail
    RAW = 7  # in text that is not JSON


OPENED, COMMA, KEY, COLON, STRING, ATOM, AFTER, RAW = Mode


class Level(NamedTuple):
    """An open container, or the top of the document."""

    parent: "Level | None"
    depth: int
    is_object: bool
    threads: tuple[Thread, ...]
    slots: tuple[Slot, ...]
    key: bytes = b""
    open_keys: frozenset[bytes] = frozenset()
    unique: bool = False
    members: tuple[Value, ...] | None = None  # kept in and below an array of unique items
    rivals: tuple[Value, ...] = ()  # earlier values that this container could yet come to equal
    cramped: bool = False  # here or above, distinct values or keys can run out
    diverged: bool = False  # a guard ruled out a reading that the grammar still allows

    def taken(self) -> list[Value]:
        """The values that would keep the next member on the way to a repeat."""
        if self.members is None:
            return []
        if self.is_object:
            return [value for rival in self.rivals for key, value in rival if key == self.key]
        index = len(self.members)
        values = [rival[index] for rival in self.rivals if index < len(rival)]
        return [*self.members, *values] if self.unique else values


class Position(NamedTuple):
    level: Level
    mode: Mode
    text: bytes = b""

    @property
    def in_string(self) -> bool:
        return self.mode is STRING or self.mode is KEY


_ATOM = re.compile(rb"[\w.+-]*")
_UNFINISHED_ESCAPE = re.compile(
    rb"\\(?:u[\da-f]{0,3}|ud[89ab]..(?:\\(?:u[\da-f]{0,3})?)?)?\Z", re.I
)
_new = tuple.__new__  # several times faster than a NamedTuple's own constructor


def canonical(string: bytes) -> bytes:
    return quote(json.loads(string)).encode() if b"\\" in string else string


def _before_open_escape(text: bytes) -> bytes:
    start = max(len(text) - 11, 0)
    while match := _UNFINISHED_ESCAPE.search(text, start):
        start = match.start() + 1
        if ends_in_backslash(text[:start]):
            return text[: match.start()]
    return text


def in_escape(text: bytes) -> bool:
    return len(_before_open_escape(text)) < len(text)


def canonical_start(text: bytes) -> bytes:
    """How the canonical spelling of an unfinished string is sure to start."""
    if b"\\" not in text:
        return text
    text = _before_open_escape(text)
    whole = text.decode(errors="ignore").encode()
    return canonical(whole + b'"')[:-1] + text[len(whole) :]


class Walker:
    def __init__(self, grammar: Grammar) -> None:
        self._graph = grammar.graph
        top = Level(None, 0, False, (), ((0, (0, 0, 0)),))
        self.start = Position(top, COLON, b": ") if grammar.is_json else Position(top, RAW)

    def walk(self, position: Position, data: bytes) -> Position | None:
        """None if a guard forbids `data`."""
        level: Level | None
        level, mode, text = position
        at, end = 0, len(data)
        while at < end:
            if mode is STRING or mode is KEY:
                last = closing_quote(text, data[at:]) if 34 in data else None
                if last is None:
                    text += data[at:]
                    break
                text, at = text + data[at : at + last + 1], at + last + 1
                level = self._key(level, text) if mode is KEY else self._scalar(level, text)
                mode, text = COLON if mode is KEY else AFTER, b""
            elif mode is ATOM:
                run = _ATOM.match(data, at)
                assert run
                text, at = text + run[0], run.end()
                if at < end:
                    level, mode, text = self._scalar(level, text), AFTER, b""
            elif mode is RAW or (mode is AFTER and level.parent is None):
                text, at = text + data[at:], end
            else:
                byte = data[at]
                at += 1
                if byte <= 32 or byte == 58:  # whitespace or a colon
                    text = text + data[at - 1 : at] if byte == 58 or len(text) == 1 else text
                elif byte == 44:
                    mode, text = COMMA, b","
                    level = level if level.is_object else self.next_item(level)
                elif byte in b"]}":
                    level, mode, text = self._close(level), AFTER, b""
                elif byte in b"[{":
                    level, mode, text = self._open(level, byte == 123), OPENED, b""
                elif byte == 34:
                    is_key = level.is_object and mode is not COLON
                    mode, text = KEY if is_key else STRING, b'"'
                else:
                    mode, text = ATOM, data[at - 1 : at]
            if level is None:
                return None
        return _new(Position, (level, mode, text))

    def settle(self, position: Position) -> Position | None:
        """Ends the number, literal or raw text that `position` is in."""
        if position.mode is not ATOM and position.mode is not RAW:
            return position
        level = self._scalar(position.level, position.text)
        return level and Position(level, AFTER)

    def can_close(self, thread: Thread) -> bool:
        _, state, rounds = thread
        last = self._graph.options(state).last
        return last.final and rounds >= last.low

    def open_slots(self, thread: Thread) -> list[tuple[Any, frozenset[bytes], Slot]]:
        """The thread's items and open keys: the key's term, the keys barred from it, the slot."""
        node, index, rounds = thread
        slots = []
        for edge, owner in self._graph.options(index).open:
            state = self._graph.states[owner]
            if edge.next != AGAIN:
                slots.append((edge.key, state.reserved, (edge.value, (node, edge.next, 0))))
            elif rounds < state.high:
                counted = rounds + 1 if rounds < state.low or state.high < 1e18 else rounds
                slots.append((edge.key, state.reserved, (edge.value, (node, owner, counted))))
        return slots

    def terms(self, position: Position) -> list[Term]:
        """Those that the unlisted key or the value at `position` may be in."""
        level = position.level
        if position.mode is not KEY:
            return [self._graph.nodes[node].scalars for node, _ in level.slots]
        return [term for thread in level.threads for term, _, _ in self.open_slots(thread)]

    def next_item(self, level: Level) -> Level | None:
        slots = tuple([slot for thread in level.threads for _, _, slot in self.open_slots(thread)])
        return _new(Level, (*level[:4], slots, *level[5:])) if slots else None

    def _key(self, level: Level, text: bytes) -> Level | None:
        key = canonical(text)
        if key in level.open_keys:
            return None
        slots: list[Slot] = []
        open_keys = level.open_keys
        for thread in level.threads:
            options = self._graph.options(thread[1])
            if edges := options.named.get(text):
                slots += [(edge.value, (thread[0], edge.next, 0)) for edge in edges]
            elif options.open:
                candidates = self.open_slots(thread)
                is_sole = len(candidates) == len(level.threads) == 1 and not level.diverged
                for term, reserved, slot in candidates:
                    if key not in reserved and (is_sole or term.matches(text.decode())):
                        slots.append(slot)
                        open_keys = level.open_keys | {key}
        if not slots:
            return None
        return _new(Level, (*level[:4], tuple(slots), key, open_keys, *level[7:]))

    def _scalar(self, level: Level, text: bytes) -> Level | None:
        nodes, slots = self._graph.nodes, level.slots
        diverged = level.diverged
        if len(slots) > 1 or diverged or not nodes[slots[0][0]].scalars.lowerable:
            decoded = text.decode()
            kept = tuple(slot for slot in slots if nodes[slot[0]].scalars.matches(decoded))
            dropped = (nodes[slot[0]].scalars for slot in slots if slot not in kept)
            diverged |= not all(term.lowerable for term in dropped)
            slots = kept
        value: Value = None
        if level.members is not None:
            value = Decimal(text.decode()) if text[0] in b"-0123456789" else canonical(text)
        return self._fill(level, slots, value, diverged)

    def _open(self, level: Level, is_object: bool) -> Level | None:
        graph = self._graph
        threads = tuple(
            {
                (node, start, 0): None
                for node, _ in level.slots
                for start in graph.nodes[node].containers
                if graph.states[start].is_object == is_object
            }
        )
        if not threads:
            return None
        unique = not is_object and any(graph.states[start].unique for _, start, _ in threads)
        members = () if unique or level.members is not None else None
        kind = frozenset if is_object else tuple
        rivals = tuple([value for value in level.taken() if type(value) is kind])
        cramped = level.cramped or any(graph.is_cramped(start) for _, start, _ in threads)
        state = (b"", frozenset[bytes](), unique, members, rivals, cramped, level.diverged)
        opened = _new(Level, (level, level.depth + 1, is_object, threads, (), *state))
        return opened if is_object else self.next_item(opened) or opened

    def _close(self, level: Level) -> Level | None:
        parent = level.parent
        if parent is None:
            return None
        finished = [thread[0] for thread in level.threads if self.can_close(thread)]
        slots = tuple([slot for slot in parent.slots if slot[0] in finished])
        value: Value = None
        if level.members is not None:
            value = frozenset(level.members) if level.is_object else level.members
        return self._fill(parent, slots, value, level.diverged)

    def _fill(
        self, level: Level, slots: tuple[Slot, ...], value: Value, diverged: bool
    ) -> Level | None:
        """The level after a value that fits `slots`."""
        parent, depth, is_object, _, _, key, open_keys, unique, members, rivals, cramped, _ = level
        threads = (slots[0][1],) if len(slots) == 1 else tuple({slot[1]: None for slot in slots})
        if members is not None:
            if is_object:
                value = (key, value)
                rivals = tuple([rival for rival in rivals if value in rival])
            else:
                at = len(members)
                rivals = tuple([rival for rival in rivals if rival[at : at + 1] == (value,)])
                if unique and value in members:
                    threads = tuple(t for t in threads if not self._graph.states[t[1]].unique)
                    diverged = True
            members = (*members, value)
        if not threads:
            return None
        state = (open_keys, unique, members, rivals, cramped, diverged)
        return _new(Level, (parent, depth, is_object, threads, (), b"", *state))
