"""Reads a notation as JSON, a byte at a time.

Bare text can have several readings. In `<parameter=zip>\\n123`, the value may be a number or a
string, and a newline after it may be content or the start of the closing tag. Each reading walks
its own JSON through the schema, and is dropped when the schema or the notation rules it out. So
`123` is a number only where a number will do. What all readings agree on is settled.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, ParseState
from processors.notation.lexicon import CONTROL
from processors.notation.rules import Content, Copy, Pair, Rules, Skip, json_escaped
from processors.notation.stacks import Option, Stack, start_of
from processors.regex.terms import NOTHING, Words
from processors.schema.graph.lark_lowering import alternatives
from processors.verbatim import copier

_ESCAPED = [json_escaped(bytes([code])) for code in range(256)]


class Reading(NamedTuple):
    stack: Stack
    held: bytes  # what there is of the pair on top, or of a stop or an echoed key in its content
    position: ParseState
    size: int = 0  # of its JSON, in bytes
    unsettled: bytes = b""  # the end of that
    copy: copier.Copy | None = None  # the `x-verbatim` string in progress

    @property
    def rest_of_pair(self) -> bytes:
        """Of the one that it has begun, if any."""
        step = self.stack.step
        return step.native[len(self.held) :] if self.held and isinstance(step, Pair) else b""

    @property
    def options(self) -> list[Option]:
        stack, step = self.stack, self.stack.step
        if self.held and isinstance(step, Pair):
            return [Option(b"", stack)]
        if isinstance(step, Content) and step.is_echoed:
            return [Option(b"", stack), *stack.below.echoing(self.held).options]
        return stack.options


Readings = tuple[Reading, ...]  # the first is the one that counts


class Transcriber:
    def __init__(
        self, rules: Rules, walker: IncrementalParser, copies: copier.Copier | None = None
    ) -> None:
        self._rules, self._walker, self._copier = rules, walker, copies

    def start(self) -> Readings:
        """Each call makes new stacks, which are freed with the last reading that uses them."""
        return (Reading(start_of(self._rules), b"", self._walker.start),)

    def read(self, readings: Readings, text: bytes) -> Readings:
        if len(readings) == 1 and (inside := self._within_content(readings[0], text)):
            return (inside,)
        for byte in text:
            readings = self.read_byte(readings, byte)
        return readings

    def read_byte(self, readings: Readings, byte: int) -> Readings:
        """Readings that agree on all that is still to come become the first of them."""
        following = [each for reading in readings for each in self._after(reading, byte)]
        if len(following) < 2:
            return tuple(following)
        distinct: dict[object, Reading] = {}
        for each in following:
            frame, mode, text, rests, pending, _ = each.position
            place = each.stack, each.held, frame.readings, frame.slots, mode, text, rests, pending
            distinct.setdefault(place, each)
        return tuple(distinct.values())

    def ended(self, readings: Readings) -> Reading | None:
        """The first reading in which the calls can end here."""
        for reading in readings:
            for json, stack in reading.options:
                if stack.step is None and (last := self._moved(reading, stack, b"", json)):
                    return last
        return None

    def at_option(self, reading: Reading, option: Option) -> Reading | None:
        held = reading.held if option.stack is reading.stack else b""
        return self._moved(reading, option.stack, held, option.json)

    def past_pair(self, reading: Reading) -> Reading | None:
        """As it must be once the pair that it has begun is complete."""
        stack, step = reading.stack, reading.stack.step
        if reading.held and isinstance(step, Pair):
            return self._moved(reading, stack.below, b"", step.json)
        return reading

    def _within_content(self, reading: Reading, text: bytes) -> Reading | None:
        """A short cut for most tokens, which can only go on with a string."""
        stack, step = reading.stack, reading.stack.step
        if reading.held or not isinstance(step, Content) or step.is_echoed:
            return None
        if len(text.translate(None, stack.special_bytes)) < len(text):
            return None
        return self._moved(reading, stack, b"", text)

    def _after(self, reading: Reading, byte: int) -> Iterator[Reading]:
        text = bytes([byte])
        for json, stack in reading.options:
            held, moved = reading.held if stack is reading.stack else b"", None
            match step := stack.step:
                case Pair(native) if native[len(held)] == byte:
                    moved = self._in_pair(reading, Option(json, stack), step, held + text)
                case Content(barred=barred) if byte != CONTROL and byte not in barred:
                    moved = self._in_content(reading, Option(json, stack), step, held + text)
                case Copy(allowed, repeats) if byte in allowed:
                    moved = self._moved(
                        reading, stack if repeats else stack.below, b"", json + text
                    )
                case Skip(allowed) if byte in allowed:
                    moved = self._moved(reading, stack, b"", json)
            if moved:
                yield moved

    def _in_pair(self, reading: Reading, option: Option, pair: Pair, held: bytes) -> Reading | None:
        if reading.position.mode is IN_ATOM:
            if (position := self._walker.settle(reading.position)) is None:
                return None
            reading = reading._replace(position=position)
        if held == pair.native:
            return self._moved(reading, option.stack.below, b"", option.json + pair.json)
        return self._moved(reading, option.stack, held, option.json)

    def _in_content(
        self, reading: Reading, option: Option, content: Content, text: bytes
    ) -> Reading | None:
        held = text
        while held and not content.is_echoed and held not in content.overlaps:
            held = held[1:]
        moved = self._moved(reading, option.stack, held, option.json + _ESCAPED[text[-1]])
        if moved and text.endswith(content.stops) and not self._is_listed(moved.position):
            return None
        return moved

    def _is_listed(self, position: ParseState) -> bool:
        if position.mode is IN_KEY:
            listed, start = self._walker.automata.listed_edges, position.text
            return any(any(listed(each, start)) for each in position.frame.readings)
        return any(
            isinstance(part, Words) for rest in position.rests for part in alternatives(rest)
        )

    def _moved(self, reading: Reading, stack: Stack, held: bytes, json: bytes) -> Reading | None:
        """None if the schema rules `json` out."""
        before, copy = reading.position, reading.copy
        try:
            position = self._walker.walk(before, json)
        except ValueError:  # this reading has taken bare text for JSON
            return None
        if position is None:
            return None
        if position.mode in (IN_STRING, IN_ATOM) and set(position.rests) <= {NOTHING}:
            return None
        if self._copier and json:
            is_closed = json.startswith(b'"') and not before.in_escape
            if copy and is_closed and not self._copier.may_close(copy):
                return None
            copy = self._copier.after(copy, before, json, position)
            if copy and not self._copier.may_go_on(copy):
                return None
        return Reading(
            stack, held, position, reading.size + len(json), reading.unsettled + json, copy
        )


def settled(readings: Readings) -> tuple[bytes, Readings]:
    """The JSON that they all have, and the readings without it."""
    shared = readings[0].unsettled
    for other in (reading.unsettled for reading in readings[1:]):
        alike = takewhile(lambda pair: pair[0] == pair[1], zip(shared, other, strict=False))
        shared = bytes(byte for byte, _ in alike)
    size = len(shared)
    return shared, tuple(each._replace(unsettled=each.unsettled[size:]) for each in readings)
