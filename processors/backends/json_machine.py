"""A pushdown automaton over the bytes of any JSON object, for JSON mode.

Only the nesting needs a stack. Everything else is finite, including the counts of digits and of
whitespace, so it is tabulated: `transitions[state][byte]` is the next state or an action.
"""

from functools import cache
from typing import Literal, NamedTuple

from processors.regex.terms import NOTHING, RegexTerm, either, words
from processors.schema.layout import MAX_DEPTH, MAX_WHITESPACE_CHARS, Whitespace
from processors.schema.scalars import numbers
from processors.schema.scalars.strings import STRING

# The actions are negative, so that they cannot be taken for states.
REFUSE, PUSH_OBJECT, PUSH_ARRAY, POP = -1, -2, -3, -4

_SCALAR = either(STRING, numbers.number(), words(["true", "false", "null"]))
# Maps a UTF-8 lead byte to the number of continuation bytes, and the lowest and highest value of
# the first one. That range rules out overlong forms, surrogates and code points past U+10FFFF.
_UTF8_CONTINUATIONS = (
    dict.fromkeys(range(0xC2, 0xE0), (1, 0x80, 0xBF))
    | dict.fromkeys(range(0xE1, 0xF0), (2, 0x80, 0xBF))
    | dict.fromkeys(range(0xF1, 0xF4), (3, 0x80, 0xBF))
    | {0xE0: (2, 0xA0, 0xBF), 0xED: (2, 0x80, 0x9F), 0xF0: (3, 0x90, 0xBF), 0xF4: (3, 0x80, 0x8F)}
)

_Phase = Literal[
    "start",
    "opened",
    "in_key",
    "after_key",
    "after_colon",
    "in_scalar",
    "after_value",
    "after_comma",
    "done",
]


class _ControlState(NamedTuple):
    """The finite part of the automaton's state. The transition table knows each by a number."""

    phase: _Phase
    in_object: bool = False
    gap_bytes: int = 0  # the length of the current run of whitespace
    derivative: RegexTerm = NOTHING  # what may follow in the current key or scalar
    utf8: tuple[int, int, int] | None = None  # the continuation bytes that are still due


class Configuration(NamedTuple):
    """The automaton's whole state: the number of a control state, and the stack."""

    state: int
    stack: tuple[bool, ...] = ()  # for each open container, whether it is an object


class JsonMachine:
    def __init__(self, whitespace: Whitespace) -> None:
        self._whitespace = whitespace
        self._controls: list[_ControlState] = []
        self._number_by_control: dict[_ControlState, int] = {}
        self.start = Configuration(self._number_of(_ControlState("start")))
        self.done = self._number_of(_ControlState("done"))
        # The states after a push and after a pop, by whether the innermost container is an object.
        self._after_push = self._in_each_container("opened")
        self._after_pop = self._in_each_container("after_value")
        self.transitions: list[list[int]] = []
        for control in self._controls:  # `_number_of` appends each new state to this list.
            steps = (self._step(control, byte) for byte in range(256))
            self.transitions.append(
                [step if isinstance(step, int) else self._number_of(step) for step in steps]
            )

    def run(self, configuration: Configuration, data: bytes) -> Configuration | None:
        """The configuration after `data`, or None if the machine refuses it."""
        state, stack = configuration
        transitions = self.transitions
        for byte in data:
            state = transitions[state][byte]
            if state >= 0:
                continue
            if state == POP:
                stack = stack[:-1]
                state = self._after_pop[stack[-1]] if stack else self.done
            elif state == REFUSE or len(stack) == MAX_DEPTH:
                return None
            else:
                stack = (*stack, state == PUSH_OBJECT)
                state = self._after_push[stack[-1]]
        return Configuration(state, stack)

    def _in_each_container(self, phase: _Phase) -> dict[bool, int]:
        return {
            in_object: self._number_of(_ControlState(phase, in_object))
            for in_object in (False, True)
        }

    def _number_of(self, control: _ControlState) -> int:
        if control not in self._number_by_control:
            self._number_by_control[control] = len(self._controls)
            self._controls.append(control)
        return self._number_by_control[control]

    def _step(self, control: _ControlState, byte: int) -> _ControlState | int:
        """The control state after `byte`, or an action."""
        phase, in_object, gap_bytes, *_ = control
        char = chr(byte)
        if phase in ("in_key", "in_scalar"):
            return self._step_in_lexeme(control, byte)
        if phase in ("start", "done"):
            return PUSH_OBJECT if phase == "start" and char == "{" else REFUSE
        is_after_separator = phase in ("after_comma", "after_colon")
        if self._whitespace == "spaced" and is_after_separator and not gap_bytes:
            return control._replace(gap_bytes=1) if char == " " else REFUSE
        if char in " \t\n\r":
            fits = self._whitespace == "flexible" and gap_bytes < MAX_WHITESPACE_CHARS
            return control._replace(gap_bytes=gap_bytes + 1) if fits else REFUSE
        if char == ("}" if in_object else "]"):
            return POP if phase in ("opened", "after_value") else REFUSE
        if phase == "after_value":
            return _ControlState("after_comma", in_object) if char == "," else REFUSE
        if phase == "after_key":
            return _ControlState("after_colon", in_object) if char == ":" else REFUSE
        if in_object and phase != "after_colon":
            return self._step_in_lexeme(_ControlState("in_key", in_object, derivative=STRING), byte)
        if char in "[{":
            return PUSH_OBJECT if char == "{" else PUSH_ARRAY
        return self._step_in_lexeme(_ControlState("in_scalar", in_object, derivative=_SCALAR), byte)

    def _step_in_lexeme(self, control: _ControlState, byte: int) -> _ControlState | int:
        """Like `_step`, inside a key or a scalar."""
        phase, in_object, _, derivative, utf8 = control
        if utf8:
            remaining, lowest, highest = utf8
            still_due = (remaining - 1, 0x80, 0xBF) if remaining > 1 else None
            return control._replace(utf8=still_due) if lowest <= byte <= highest else REFUSE
        # These terms treat all non-ASCII characters alike, so a lead byte can stand for one.
        following = derivative.derive(byte)
        ended = _ControlState("after_key" if phase == "in_key" else "after_value", in_object)
        if following is NOTHING:
            return self._step(ended, byte) if derivative.nullable else REFUSE
        if byte >= 0x80:
            if byte not in _UTF8_CONTINUATIONS:
                return REFUSE
            return control._replace(derivative=following, utf8=_UTF8_CONTINUATIONS[byte])
        return ended if following.max_length == 0 else control._replace(derivative=following)


@cache
def json_machine(whitespace: Whitespace) -> JsonMachine:
    return JsonMachine(whitespace)
