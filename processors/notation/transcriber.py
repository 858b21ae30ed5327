"""Converts calls in a notation to JSON, one byte at a time, while the model writes them.

Bare text can be ambiguous. After `<parameter=zip>\\n`, the text `123` may be a number or a string,
and a newline after it may be content or the start of the closing tag. So the transcriber keeps a
list of *interpretations*. Each one feeds its own JSON to the schema's parser, and is dropped as
soon as the schema or the notation rules it out. That is why `123` is a number only where the schema
allows a number. JSON that all interpretations agree on is *settled*, and can be sent to the client.

docs/notations.md has a worked example.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, ParseState
from processors.notation.control_tokens import CONTROL_START_BYTE
from processors.notation.rules import (
    FixedText,
    IgnoredBytes,
    RuleTable,
    SameBytes,
    StringContent,
    json_escaped,
)
from processors.notation.stacks import NextStep, StepStack, start_stack
from processors.regex.terms import NOTHING, Words
from processors.schema.graph.lark_builder import alternatives
from processors.verbatim.copier import Copier, Copy

_JSON_ESCAPED_BYTES = [json_escaped(bytes([code])) for code in range(256)]


class Interpretation(NamedTuple):
    """One way to read the text so far as JSON."""

    stack: StepStack
    # What has been read of the `FixedText` on top of the stack. In `StringContent` it is the key so
    # far if that is captured, and otherwise the end of the content that may begin a terminator.
    partial_match: bytes
    position: ParseState  # the schema parser's state after this interpretation's JSON
    json_size: int = 0  # the length of that JSON, in bytes
    unsettled_json: bytes = b""  # the end of that JSON, which `split_settled` has not yet taken
    verbatim_copy: Copy | None = None  # the `x-verbatim` string in progress

    @property
    def remaining_fixed_text(self) -> bytes:
        """The rest of the `FixedText` that is partly read, or nothing if there is none."""
        step = self.stack.step
        if self.partial_match and isinstance(step, FixedText):
            return step.native[len(self.partial_match) :]
        return b""

    @property
    def next_steps(self) -> list[NextStep]:
        """The steps that could match the next byte, in order of preference."""
        stack, step = self.stack, self.stack.step
        if self.partial_match and isinstance(step, FixedText):
            return [NextStep(b"", stack)]
        if isinstance(step, StringContent) and step.is_captured:
            after_key = stack.below.with_backreference(self.partial_match)
            return [NextStep(b"", stack), *after_key.next_steps]
        return stack.next_steps


# In order of preference. There are none if the text is not valid.
Interpretations = tuple[Interpretation, ...]


class Transcriber:
    """Advances interpretations over text. It keeps no state for any one reply."""

    def __init__(
        self, rules: RuleTable, parser: IncrementalParser, copier: Copier | None = None
    ) -> None:
        self._rules, self._parser, self._copier = rules, parser, copier

    def start(self) -> Interpretations:
        """Returns the interpretation of the empty text.

        Each call starts a new set of interned stacks, which is freed with its last interpretation.
        """
        return (Interpretation(start_stack(self._rules), b"", self._parser.start),)

    def read(self, interpretations: Interpretations, text: bytes) -> Interpretations:
        if len(interpretations) == 1 and (only := self._read_plain_text(interpretations[0], text)):
            return (only,)
        for byte in text:
            interpretations = self.read_byte(interpretations, byte)
        return interpretations

    def read_byte(self, interpretations: Interpretations, byte: int) -> Interpretations:
        """Advances over one byte. Of the results that can go on in the same ways, one is kept."""
        results = [result for each in interpretations for result in self._successors(each, byte)]
        if len(results) < 2:
            return tuple(results)
        distinct: dict[object, Interpretation] = {}
        for each in results:
            frame, mode, text, rests, pending, _ = each.position
            schema_state = frame.alternatives, frame.slots, mode, text, rests, pending
            distinct.setdefault((each.stack, each.partial_match, schema_state), each)
        return tuple(distinct.values())

    def at_end(self, interpretations: Interpretations) -> Interpretation | None:
        """Returns the first interpretation in which the calls can end here, with its JSON ended."""
        for interpretation in interpretations:
            for json, stack in interpretation.next_steps:
                if stack.step is None and (ended := self._emit(interpretation, stack, b"", json)):
                    return ended
        return None

    def at_step(self, interpretation: Interpretation, next_step: NextStep) -> Interpretation | None:
        """Moves to one of the interpretation's next steps, or returns None if the schema cannot."""
        is_current_step = next_step.stack is interpretation.stack
        matched = interpretation.partial_match if is_current_step else b""
        return self._emit(interpretation, next_step.stack, matched, next_step.json)

    def after_fixed_text(self, interpretation: Interpretation) -> Interpretation | None:
        """Completes any partly read `FixedText`, or returns None if the schema rejects its JSON."""
        stack, step = interpretation.stack, interpretation.stack.step
        if interpretation.partial_match and isinstance(step, FixedText):
            return self._emit(interpretation, stack.below, b"", step.json)
        return interpretation

    def _read_plain_text(self, before: Interpretation, text: bytes) -> Interpretation | None:
        """The fast path for most tokens, which just continue a string. Others return None."""
        stack, step = before.stack, before.stack.step
        if before.partial_match or not isinstance(step, StringContent) or step.is_captured:
            return None
        has_special_bytes = len(text.translate(None, stack.special_bytes)) < len(text)
        return None if has_special_bytes else self._emit(before, stack, b"", text)

    def _successors(self, before: Interpretation, byte: int) -> Iterator[Interpretation]:
        """Yields an interpretation for each next step that matches the byte."""
        text = bytes([byte])
        for next_step in before.next_steps:
            json, stack = next_step
            matched = before.partial_match if stack is before.stack else b""
            after = None
            match step := stack.step:
                case FixedText(native) if native[len(matched)] == byte:
                    after = self._read_fixed_text(before, next_step, step, matched + text)
                case StringContent() if byte != CONTROL_START_BYTE and byte not in step.forbidden:
                    after = self._read_content(before, next_step, step, matched + text)
                case SameBytes(allowed, repeats) if byte in allowed:
                    after = self._emit(before, stack if repeats else stack.below, b"", json + text)
                case IgnoredBytes(allowed) if byte in allowed:
                    after = self._emit(before, stack, b"", json)
            if after:
                yield after

    def _read_fixed_text(
        self, before: Interpretation, next_step: NextStep, fixed: FixedText, matched: bytes
    ) -> Interpretation | None:
        """Reads the last byte of `matched`, which is a prefix of the fixed text."""
        if before.position.mode is IN_ATOM:  # Fixed text ends the number or literal before it.
            if (position := self._parser.finish_scalar(before.position)) is None:
                return None
            before = before._replace(position=position)
        if matched == fixed.native:
            return self._emit(before, next_step.stack.below, b"", next_step.json + fixed.json)
        return self._emit(before, next_step.stack, matched, next_step.json)

    def _read_content(
        self, before: Interpretation, next_step: NextStep, content: StringContent, text: bytes
    ) -> Interpretation | None:
        """Reads the last byte of `text` as content. The bytes before it are the partial match."""
        matched = text
        while matched and not content.is_captured and matched not in content.terminator_prefixes:
            matched = matched[1:]
        json = next_step.json + _JSON_ESCAPED_BYTES[text[-1]]
        after = self._emit(before, next_step.stack, matched, json)
        if after and text.endswith(content.terminators) and not self._may_be_listed(after.position):
            return None
        return after

    def _may_be_listed(self, position: ParseState) -> bool:
        """Whether the text so far starts a key or an `enum` value that the schema lists."""
        if position.mode is IN_KEY:
            edges_starting_with, key = self._parser.automata.listed_edges, position.text
            return any(any(edges_starting_with(each, key)) for each in position.frame.alternatives)
        return any(
            isinstance(part, Words) for term in position.derivatives for part in alternatives(term)
        )

    def _emit(
        self, before: Interpretation, stack: StepStack, partial_match: bytes, json: bytes
    ) -> Interpretation | None:
        """Appends `json` to an interpretation, and moves it to `stack`.

        Returns None if the schema rejects that JSON, or it is no valid `x-verbatim` copy.
        """
        try:
            position = self._parser.parse(before.position, json)
        except ValueError:  # This interpretation took bare text for JSON, and it is malformed.
            return None
        if position is None:
            return None
        if position.mode in (IN_STRING, IN_ATOM) and set(position.derivatives) <= {NOTHING}:
            return None
        copy = before.verbatim_copy
        if self._copier and json:
            closes_string = json.startswith(b'"') and not before.position.in_escape
            if copy and closes_string and not self._copier.may_close(copy):
                return None
            copy = self._copier.after(copy, before.position, json, position)
            if copy and not self._copier.may_go_on(copy):
                return None
        json_size, unsettled_json = before.json_size + len(json), before.unsettled_json + json
        return Interpretation(stack, partial_match, position, json_size, unsettled_json, copy)


def split_settled(interpretations: Interpretations) -> tuple[bytes, Interpretations]:
    """Returns the new JSON that all interpretations agree on, and those with it taken off."""
    settled = interpretations[0].unsettled_json
    for other in interpretations[1:]:
        pairs = zip(settled, other.unsettled_json, strict=False)
        settled = bytes(byte for byte, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return settled, tuple(
        each._replace(unsettled_json=each.unsettled_json[len(settled) :])
        for each in interpretations
    )
