"""What is left to read or write under a notation's rules: a stack of steps."""

from functools import cached_property
from typing import NamedTuple

from processors.notation.lexicon import CONTROL, KeyBackreference
from processors.notation.rules import Content, Copy, Pair, Rules, Skip, Step, Steps


class Option(NamedTuple):
    """A step that can take the next byte, or with none the end of the calls."""

    json: bytes  # for the steps on the way there, which have no text of their own
    stack: "Stack"


class Stack:
    """Equal stacks on one bottom are one object, and it keeps what has been worked out."""

    def __init__(
        self, rules: Rules, step: Step | None = None, below: "Stack | None" = None
    ) -> None:
        self.rules, self.step, self.below = rules, step, below or self
        self._above: dict[Step, Stack] = {}

    def plus(self, steps: Steps) -> "Stack":
        stack = self
        for step in reversed(steps):
            if step not in stack._above:
                stack._above[step] = Stack(self.rules, step, stack)
            stack = stack._above[step]
        return stack

    def echoing(self, key: bytes) -> "Stack":
        """With `key` in the place of the nearest echo."""
        if isinstance(self.step, KeyBackreference):
            after = self.below.step
            assert isinstance(after, Pair), "an echo is followed by fixed text"
            return self.below.below.plus((Pair(key + after.native, after.json, is_echo=True),))
        assert self.step is not None
        return self.below.echoing(key).plus((self.step,))

    @cached_property
    def branches(self) -> list["Stack"]:
        """For each option of the rule on top."""
        assert isinstance(self.step, str)
        return [self.below.plus(steps) for steps in self.rules[self.step]]

    @cached_property
    def options(self) -> list[Option]:
        match self.step:
            case str():
                return [option for branch in self.branches for option in branch.options]
            case Pair(b"", meaning):
                return [Option(meaning + json, stack) for json, stack in self.below.options]
            case Content() | Skip() | Copy(repeats=True):
                return [Option(b"", self), *self.below.options]
        return [Option(b"", self)]

    @cached_property
    def special_bytes(self) -> bytes:
        """In the content on top, those that may do more than stand for themselves."""
        assert isinstance(self.step, Content)
        special = {CONTROL, *b'"\\', *range(0x20), *(stop[0] for stop in self.step.stops)}
        for option in self.below.options:
            special.update(option.stack.first_bytes)
        return bytes(sorted(special))

    @property
    def first_bytes(self) -> bytes:
        """Those that the step on top can start with."""
        match self.step:
            case Pair(native):
                return native[:1]
            case Copy(allowed) | Skip(allowed):
                return allowed
            case Content():
                return bytes(range(CONTROL))
        return b""


def start_of(rules: Rules) -> Stack:
    return Stack(rules).plus(("start",))
