"""Finds a model's family: the one that can read a call which the model's template writes."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from deployments.config import Markers, ModelSettings
from deployments.replica.families import FAMILIES
from deployments.replica.family import Family
from processors.notation.styles import Notation
from processors.notation.text_reader import read_calls

logger = logging.getLogger("ray.serve")

Message = dict[str, Any]
Render = Callable[[list[Message], list[Message]], str]  # messages and tools, in OpenAI's shape

USUAL_THINKING = (
    Markers(start="<think>", end="</think>"),
    Markers(start="[THINK]", end="[/THINK]", gap=""),
)

_NAME, _ARGUMENTS, _ID = "forecast", {"city": "Oslo", "days": 3}, "a1b2c3d4e"
_PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES}
_TOOL = {"name": _NAME, "description": "The weather.", "parameters": _PARAMETERS}
_THOUGHT = "I should look it up."


def family_of(settings: ModelSettings, template: str, render: Render) -> Family:
    """`render` may raise. `template` is empty if the model has an encoder in its place."""
    name = settings.tool_syntax
    if name == "auto":
        name = recognised(template, render) or "generic"
        if name == "generic":
            logger.warning(
                "The way in which %s writes tool calls is unknown, so it is shown a generic one. "
                "If it was trained on one of these, set tool_syntax: %s.",
                settings.model,
                ", ".join(each for each in FAMILIES if each != "generic"),
            )
    family = FAMILIES[name]
    if settings.reasoning == "auto":
        sample = _sample(family, render)
        return family._replace(
            thinking=family.thinking or _usual_thinking(family, template, sample)
        )
    return family._replace(thinking=None if settings.reasoning == "off" else settings.reasoning)


def recognised(template: str, render: Render) -> str | None:
    known = {name: family for name, family in FAMILIES.items() if family.has_template}
    samples = {name: _sample(family, render) for name, family in known.items()}
    if any(str(_ARGUMENTS["city"]) in sample for sample in samples.values()):
        return next((name for name in known if _reads(known[name], samples[name])), None)
    signed = (name for name, family in known.items() if family.signs)
    return next((name for name in signed if all(s in template for s in known[name].signs)), None)


def _sample(family: Family, render: Render) -> str:
    """The prompt after one call and its result. Empty if the template refuses those."""
    id = family.call_id(_ID, _NAME, 0) if family.call_id else _ID
    function = {"name": _NAME, "arguments": json.dumps(_ARGUMENTS)}
    call = {"id": id, "type": "function", "function": function}
    messages: list[Message] = [
        {"role": "user", "content": "Will it rain?"},
        {"role": "assistant", "content": "", "reasoning": _THOUGHT, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "Dry."},
    ]
    for attempt in (messages, [messages[0], messages[1] | {"reasoning": None}, messages[2]]):
        with suppress(Exception):  # a template is a program, and can raise anything
            return render(attempt, [{"type": "function", "function": _TOOL}])
    return ""


def _reads(family: Family, sample: str) -> bool:
    form, turn = family.form, sample.partition("Will it rain?")[2]
    if isinstance(form, Notation):
        starts = (i for i in range(len(turn)) if turn.startswith(family.opener, i))
        expected = [{"name": _NAME, "arguments": _ARGUMENTS}]
        return any(read_calls(form, turn[i + len(family.opener) :]) == expected for i in starts)
    # A template may space its JSON in another way, and add an id after the arguments.
    call = "".join(family.written([(_NAME, json.dumps(_ARGUMENTS))]).split())
    return call[: call.index("}") + 1] in "".join(turn.split())


def _usual_thinking(family: Family, template: str, sample: str) -> Markers | None:
    """With the gap that the template leaves between thinking and a call."""
    for markers in USUAL_THINKING:
        if any(marker in template + sample for marker in (markers.start, markers.end)):
            gap, opener, _ = sample.rpartition(markers.end)[2].partition(family.opener or "{")
            is_shown = _THOUGHT in sample and opener and not gap.strip()
            return markers.model_copy(update={"gap": gap}) if is_shown else markers
    return None
