"""A position in a document. It is immutable, so trying a token leaves nothing to undo."""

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
    """An open container, or the top level of the document."""

    parent: "Frame | None"
    depth: int
    is_object: bool
    alternatives: tuple[Alternative, ...]
    slots: tuple[Slot, ...] = ()  # for the next value, or for an unlisted key in progress
    unlisted_keys: TextSet = NO_TEXTS  # the keys so far that the schema does not list
    # One history for each unique array that is open, from the outermost to this container.
    histories: tuple[ItemHistory, ...] = ()
    # Whether the grammar may still follow an alternative that a guard has ruled out.
    diverged: bool = False
    # Whether `Automata.has_coupled_slots` holds for this container, or for one around it.
    has_coupled_slots: bool = False

    @property
    def may_repeat(self) -> bool:
        """Whether this container is inside an item that could still equal an earlier item."""
        return any(history.path and not history.is_new for history in self.histories)

    def earlier_values(self) -> SeenValues:
        """The scalars that earlier items had where the next value goes. Any other is new."""
        return SeenValues([(h.facts, h.value_label) for h in self.histories if not h.is_new])

    def earlier_keys(self) -> SeenValues:
        """This object's unlisted keys, and the keys that earlier items had at the same path."""
        of_items = [(h.facts, h.key_label) for h in self.histories if not h.is_new]
        return SeenValues([(self.unlisted_keys, b""), *of_items])


class ParseState(NamedTuple):
    frame: Frame
    mode: Mode
    # The text so far of the current separator, key or scalar, or of the tail after the document. A
    # string is in its canonical spelling. A scalar's text is kept only inside a unique array.
    text: bytes = b""
    # In a key or a scalar, this has a regex for each slot, of the text that may still follow.
    derivatives: tuple[RegexTerm, ...] = ()
    # An unfinished escape or UTF-8 sequence, which is not yet in `text` or `derivatives`.
    pending: bytes = b""
    # Whether the key has a non-canonical escape, which keeps it from being a listed key.
    is_respelled: bool = False

    @property
    def in_string(self) -> bool:
        return self.mode is IN_STRING or self.mode is IN_KEY

    @property
    def in_escape(self) -> bool:
        return self.pending.startswith(b"\\")

    def earlier(self) -> SeenValues:
        """The earlier keys or scalars that the one in progress is at risk of repeating."""
        return self.frame.earlier_keys() if self.mode is IN_KEY else self.frame.earlier_values()
