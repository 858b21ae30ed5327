"""Finds the markers around a model's thinking."""

import re

from deployments.config import Markers
from deployments.replica.input.syntax.samples import (
    ANSWER,
    SIMPLE_CALL,
    THOUGHT,
    Samples,
    without_thinking,
)

# These are taken if the template's source mentions the end marker, even as plain text.
_KNOWN_MARKERS = (
    Markers(start="<think>", end="</think>"),
    Markers(start="[THINK]", end="[/THINK]", gap=""),
    Markers(start="Here are my reasoning steps:", end="[BEGIN FINAL RESPONSE]", gap="\n"),
)
_TAG_OF_THINKING = re.compile(r"<[^<>\s/]*(?:think|thought|reason|inner)[^<>\s]*>", re.IGNORECASE)
# How the name of a start marker turns into that of its end marker.
_START_TO_END = (("<", "</"), ("START", "END"), ("start", "end"), ("begin", "end"), ("pre", "suf"))


def derive_thinking(samples: Samples, template: str) -> Markers | None:
    """Most templates write an earlier turn's thinking back. The others only name the markers."""
    return _from_samples(samples) or _named_in(template + samples.prompt_ending, samples)


def _from_samples(samples: Samples) -> Markers | None:
    turn, is_answer = samples.answer(thinks=True), True
    if THOUGHT not in turn:  # Some templates keep the thinking only before a call.
        turn, is_answer = samples.calls([SIMPLE_CALL], thinks=True), False
    before, _, after = turn.partition(THOUGHT)
    after = after.partition(ANSWER)[0].lstrip()
    end = samples.atomizer.leading_tag(after)
    start = _start_marker(before, end, samples)
    if not (start and end) or start == end:
        return None
    # The gap is what follows the end marker here, less what opens a turn that has no thinking.
    markers, following = Markers(start=start, end=end, gap=""), after.removeprefix(end)
    plain = samples.answer().partition(ANSWER)[0] if is_answer else samples.calls([SIMPLE_CALL])
    opening = without_thinking(plain, markers).lstrip("\n")
    gap = following.removesuffix(opening if following.endswith(opening) else opening.lstrip())
    if not is_answer and gap.strip():
        return None  # The thinking was written as prose, and `end` is what opens the call.
    return markers.model_copy(update={"gap": gap})


def _start_marker(before_thought: str, end: str, samples: Samples) -> str:
    if before_thought.strip():
        return before_thought.rstrip()
    if samples.prompt_ending.strip() and end not in samples.prompt_ending:
        return samples.prompt_ending.strip()  # Only the prompt has it, and no past turn.
    return samples.header[-1] if samples.header else ""  # Every turn has it.


def _named_in(source: str, samples: Samples) -> Markers | None:
    for markers in _KNOWN_MARKERS:
        if markers.end in source or markers.start in source:
            return markers
    for start in filter(samples.atomizer.has_control_token, _TAG_OF_THINKING.findall(source)):
        for start_word, end_word in _START_TO_END:
            end = start.replace(start_word, end_word, 1)
            if end != start and end in source:
                return Markers(start=start, end=end, gap="")
    return None
