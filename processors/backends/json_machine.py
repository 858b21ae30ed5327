"""A pushdown automaton over the bytes of a JSON object.

All but the nesting is finite, counts of digits and whitespace included, so it is tabulated:
`table[state][byte]` is the next state, or says to refuse, push or pop.
"""

from functools import cache
from typing import NamedTuple

from processors.regex.terms import NOTHING, RegexTerm, either, words
from processors.schema.layout import MAX_DEPTH, MAX_GAP, Whitespace
from processors.schema.scalars import numbers
from processors.schema.scalars.strings import STRING

REFUSE, PUSH_OBJECT, PUSH_ARRAY, POP = -1, -2, -3, -4

_SCALAR = either(STRING, numbers.number(), words(["true", "false", "null"]))
# By lead byte: the continuation bytes to come, and the range of the first, which rules out
# overlong forms, surrogates and code points past U+10FFFF.
_UTF8 = (
    dict.fromkeys(range(0xC2, 0xE0), (1, 0x80, 0xBF))
    | dict.fromkeys(range(0xE1, 0xF0), (2, 0x80, 0xBF))
    | dict.fromkeys(range(0xF1, 0xF4), (3, 0x80, 0xBF))
    | {0xE0: (2, 0xA0, 0xBF), 0xED: (2, 0x80, 0x9F), 0xF0: (3, 0x90, 0xBF), 0xF4: (3, 0x80, 0x8F)}
)


class _Control(NamedTuple):
    place: str
    in_object: bool = False
    gap: int = 0
    term: RegexTerm = NOTHING  # what remains of the key or scalar in progress
    utf8: tuple[int, int, int] | None = None


class Configuration(NamedTuple):
    state: int
    stack: tuple[bool, ...] = ()  # for each open container, whether it is an object


class JsonMachine:
    def __init__(self, whitespace: Whitespace) -> None:
        self._whitespace = whitespace
        self._controls: list[_Control] = []
        self._numbers: dict[_Control, int] = {}
        self.start = Configuration(self._number(_Control("start")))
        self.done = self._number(_Control("done"))
        self._opened = [self._number(_Control("opened", kind)) for kind in (False, True)]
        self._after = [self._number(_Control("after", kind)) for kind in (False, True)]
        self.table: list[list[int]] = []
        for control in self._controls:  # it grows as states are found
            steps = (self._step(control, byte) for byte in range(256))
            self.table.append([s if isinstance(s, int) else self._number(s) for s in steps])

    def run(self, configuration: Configuration, data: bytes) -> Configuration | None:
        state, stack = configuration
        table = self.table
        for byte in data:
            state = table[state][byte]
            if state >= 0:
                continue
            if state == POP:
                stack = stack[:-1]
                state = self._after[stack[-1]] if stack else self.done
            elif state == REFUSE or len(stack) == MAX_DEPTH:
                return None
            else:
                stack = (*stack, state == PUSH_OBJECT)
                state = self._opened[stack[-1]]
        return Configuration(state, stack)

    def _number(self, control: _Control) -> int:
        if control not in self._numbers:
            self._numbers[control] = len(self._controls)
            self._controls.append(control)
        return self._numbers[control]

    def _step(self, control: _Control, byte: int) -> _Control | int:
        place, in_object, gap, *_ = control
        char = chr(byte)
        if place in ("key", "scalar"):
            return self._in_lexeme(control, byte)
        if place in ("start", "done"):
            return PUSH_OBJECT if (place, char) == ("start", "{") else REFUSE
        if self._whitespace == "spaced" and place in ("comma", "colon") and not gap:
            return control._replace(gap=1) if char == " " else REFUSE
        if char in " \t\n\r":
            fits = self._whitespace == "flexible" and gap < MAX_GAP
            return control._replace(gap=gap + 1) if fits else REFUSE
        if char == "]}"[in_object]:
            return POP if place in ("opened", "after") else REFUSE
        if place == "after":
            return _Control("comma", in_object) if char == "," else REFUSE
        if place == "keyed":
            return _Control("colon", in_object) if char == ":" else REFUSE
        if in_object and place != "colon":
            return self._in_lexeme(_Control("key", in_object, term=STRING), byte)
        if char in "[{":
            return PUSH_OBJECT if char == "{" else PUSH_ARRAY
        return self._in_lexeme(_Control("scalar", in_object, term=_SCALAR), byte)

    def _in_lexeme(self, control: _Control, byte: int) -> _Control | int:
        place, in_object, _, term, utf8 = control
        if utf8:
            remaining, low, high = utf8
            more = (remaining - 1, 0x80, 0xBF) if remaining > 1 else None
            return control._replace(utf8=more) if low <= byte <= high else REFUSE
        following = term.derive(byte)  # the terms treat all that is not ASCII alike
        ended = _Control("keyed" if place == "key" else "after", in_object)
        if following is NOTHING:
            return self._step(ended, byte) if term.nullable else REFUSE
        if byte >= 0x80:
            return control._replace(term=following, utf8=_UTF8[byte]) if byte in _UTF8 else REFUSE
        return ended if following.most == 0 else control._replace(term=following)


@cache
def json_machine(whitespace: Whitespace) -> JsonMachine:
    return JsonMachine(whitespace)
