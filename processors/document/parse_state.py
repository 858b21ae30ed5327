"""Where a document stands. It is immutable, so trying a token, or going back, undoes nothing."""

from enum import IntEnum
from typing import NamedTuple

from processors.document.automata import Alternative, Slot
from processors.document.item_history import ItemHistory
from processors.document.text_sets import NO_TEXTS, SeenValues, TextSet
from processors.regex.terms import RegexTerm


class Mode(IntEnum):
    OPENED = 0  # after an opening bracket
    BEFORE_MEMBER = 1  # after a comma
    IN_KEY = 2
    BEFORE_VALUE = 3  # after a key, and at the start of the document
    IN_STRING = 4
    IN_ATOM = 5  # a number, `true`, `false` or `null`
    AFTER_VALUE = 6
    IN_RAW_TEXT = 7  # for a regex or a choice, which is not JSON


OPENED, BEFORE_MEMBER, IN_KEY, BEFORE_VALUE, IN_STRING, IN_ATOM, AFTER_VALUE, IN_RAW_TEXT = Mode


class Frame(NamedTuple):
    """An open container, or the top of the document."""

    parent: "Frame | None"
    depth: int
    is_object: bool
    readings: tuple[Alternative, ...]
    slots: tuple[Slot, ...] = ()  # for the value that is due, or for an unlisted key in progress
    keys: TextSet = NO_TEXTS  # the unlisted ones so far
    histories: tuple[ItemHistory, ...] = ()  # of each unique array around here, this one included
    diverged: bool = False  # the grammar may still follow a reading that a guard has ruled out
    entangled: bool = False  # this container or one around it: see `Automata.is_entangled`

    @property
    def may_repeat(self) -> bool:
        """Whether it is part of an item that could still turn out to equal an earlier one."""
        return any(history.path and not history.is_new for history in self.histories)

    def earlier_values(self) -> SeenValues:
        """What earlier items had in the next value's place. Any other scalar makes a new item."""
        return SeenValues([(h.facts, h.value_label) for h in self.histories if not h.is_new])

    def earlier_keys(self) -> SeenValues:
        """This object's unlisted keys, and those that earlier items had in its place."""
        of_items = [(h.facts, h.key_label) for h in self.histories if not h.is_new]
        return SeenValues([(self.keys, b""), *of_items])


class ParseState(NamedTuple):
    frame: Frame
    mode: Mode
    # What there is so far of a separator, of the tail after the document, or of a key or scalar.
    # A string is in its canonical spelling. A scalar's text is kept only within a unique array.
    text: bytes = b""
    rests: tuple[RegexTerm, ...] = ()  # in a key or a scalar: what may follow, for each slot
    pending: bytes = b""  # an unfinished escape or UTF-8 sequence, not yet in `text` or `rests`
    is_respelled: bool = False  # the key has an escape that keeps it from being a listed one

    @property
    def in_string(self) -> bool:
        return self.mode is IN_STRING or self.mode is IN_KEY

    @property
    def in_escape(self) -> bool:
        return self.pending.startswith(b"\\")

    def earlier(self) -> SeenValues:
        """What the key or scalar in progress had better not repeat."""
        return self.frame.earlier_keys() if self.mode is IN_KEY else self.frame.earlier_values()
