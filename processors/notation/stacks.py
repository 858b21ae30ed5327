"""The stack of rule steps that remain to be matched, while a notation is read or written."""

from functools import cached_property
from typing import NamedTuple

from processors.notation.control_tokens import CONTROL_START_BYTE
from processors.notation.markers import KeyBackreference
from processors.notation.rules import (
    FixedText,
    IgnoredBytes,
    RuleStep,
    RuleSteps,
    RuleTable,
    SameBytes,
    StringContent,
)


class NextStep(NamedTuple):
    """A step that could match the next byte. It is on top of `stack`.

    If the stack is empty, the calls can end here instead.
    """

    json: bytes  # emitted on the way there, by steps that match no text
    stack: "StepStack"


class StepStack:
    """An immutable stack, whose top is `step`. In the empty stack, `step` is None.

    Stacks that grow from the same empty stack are interned. So equal stacks are the same object,
    and each cached property is computed once for them all.
    """

    def __init__(
        self, rules: RuleTable, step: RuleStep | None = None, below: "StepStack | None" = None
    ) -> None:
        self.rules, self.step, self.below = rules, step, below or self
        self._pushed: dict[RuleStep, StepStack] = {}

    def push(self, steps: RuleSteps) -> "StepStack":
        """Returns this stack with `steps` added, the first of them on top."""
        stack = self
        for step in reversed(steps):
            if step not in stack._pushed:
                stack._pushed[step] = StepStack(self.rules, step, stack)
            stack = stack._pushed[step]
        return stack

    def with_backreference(self, key: bytes) -> "StepStack":
        """Returns this stack with its topmost `KeyBackreference` replaced by the text of `key`."""
        if isinstance(self.step, KeyBackreference):
            after = self.below.step
            assert isinstance(after, FixedText), "a backreference is followed by fixed text"
            resolved = FixedText(key + after.native, after.json, is_backreference=True)
            return self.below.below.push((resolved,))
        assert self.step is not None
        return self.below.with_backreference(key).push((self.step,))

    @cached_property
    def expansions(self) -> list["StepStack"]:
        """The stacks that result from replacing the rule on top with each of its alternatives."""
        assert isinstance(self.step, str)
        return [self.below.push(steps) for steps in self.rules[self.step]]

    @cached_property
    def next_steps(self) -> list[NextStep]:
        """The steps that could match the next byte, in order of preference.

        They are found by expanding rules, and by passing over steps that can match no text.
        """
        match self.step:
            case str():
                return [each for stack in self.expansions for each in stack.next_steps]
            case FixedText(b"", emitted):
                return [NextStep(emitted + json, stack) for json, stack in self.below.next_steps]
            case StringContent() | IgnoredBytes() | SameBytes(repeats=True):
                return [NextStep(b"", self), *self.below.next_steps]
        return [NextStep(b"", self)]

    @cached_property
    def special_bytes(self) -> bytes:
        """The bytes that may end the string content on top, or that JSON would escape in it.

        Any other byte just continues the string, and is the same in the JSON.
        """
        assert isinstance(self.step, StringContent)
        special = {CONTROL_START_BYTE, *b'"\\', *range(0x20)}
        special.update(terminator[0] for terminator in self.step.terminators)
        for next_step in self.below.next_steps:
            special.update(next_step.stack.first_bytes)
        return bytes(sorted(special))

    @property
    def first_bytes(self) -> bytes:
        """The bytes with which the text of the step on top can start."""
        match self.step:
            case FixedText(native):
                return native[:1]
            case SameBytes(allowed) | IgnoredBytes(allowed):
                return allowed
            case StringContent():
                return bytes(range(CONTROL_START_BYTE))
        return b""


def start_stack(rules: RuleTable) -> StepStack:
    return StepStack(rules).push(("start",))
