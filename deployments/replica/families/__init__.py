"""How model families write calls and mark their thinking, as data."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from deployments.config import Markers, ModelSettings
from processors.notation.calls import JsonCalls


class Family(NamedTuple):
    """A call is `opener + gap + document + closer`. Its `form` describes the document."""

    opener: str
    gap: str = ""
    form: JsonCalls = JsonCalls(tail="")
    closer: str = ""
    separator: str | None = None  # between calls; None if a reply has one document of calls
    may_omit_opener: bool = False
    has_template: bool = True  # whether the chat template shows tools and earlier calls
    # For a template that insists on ids of its own kind. It is given the client's id, the tool's
    # name, and the number of calls before this one in the conversation.
    call_id: Callable[[str, str, int], str] | None = None
    thinking: Markers | None = None

    def written(self, calls: list[tuple[str, str]]) -> str:
        """As the model would write these calls, each a name and the JSON of its arguments."""
        form = self.form
        documents = [
            f'{{"name": {json.dumps(name)}, "{form.arguments_key}": {text}}}'
            for name, text in calls
        ]
        if form.in_list:
            documents = [f"[{', '.join(documents)}]"]
        opener = "" if self.may_omit_opener else self.opener + self.gap
        return (self.separator or "\n").join(
            opener + text + form.tail + self.closer for text in documents
        )


def _short_id(given: str, name: str, number: int) -> str:
    return hashlib.sha256(given.encode()).hexdigest()[:9]


Render = Callable[[list[dict[str, Any]], list[dict[str, Any]]], str]  # messages and tools


_HERMES = Family("<tool_call>", "\n", JsonCalls(tail="\n"), "</tool_call>", separator="\n")
FAMILIES = {
    "hermes": _HERMES,
    "llama3": Family("<|python_tag|>", form=JsonCalls("parameters", tail=""), may_omit_opener=True),
    "mistral": Family("[TOOL_CALLS]", form=JsonCalls(in_list=True, tail=""), call_id=_short_id),
    "generic": _HERMES._replace(has_template=False),
}
# What a template must hold, and what marks a later, different syntax with the same opener.
_SIGNS = {
    "hermes": (("<tool_call>", "tools"), ("<function=", "<arg_key>")),
    "llama3": (("<|start_header_id|>", '"parameters"'), ()),
    "mistral": (("[TOOL_CALLS]",), ("[ARGS]",)),
}
_THINKING = (
    Markers(start="<think>", end="</think>"),
    Markers(start="[THINK]", end="[/THINK]", gap=""),
)


def family_of(settings: ModelSettings, template: str, render: Render) -> Family:
    """`render` gives the model's prompt for a conversation in OpenAI's shape. It may raise."""
    return _calls_of(settings, template)._replace(thinking=_markers_of(settings, template))


def _calls_of(settings: ModelSettings, template: str) -> Family:
    if settings.tool_syntax != "auto":
        family = FAMILIES[settings.tool_syntax]
        return family if "tools" in template else family._replace(has_template=False)
    for name, (needed, foreign) in _SIGNS.items():
        if all(sign in template for sign in needed) and not any(
            sign in template for sign in foreign
        ):
            return FAMILIES[name]
    return FAMILIES["generic"]


def _markers_of(settings: ModelSettings, template: str) -> Markers | None:
    if settings.reasoning == "auto":
        return next(
            (
                markers
                for markers in _THINKING
                if markers.end in template or markers.start in template
            ),
            None,
        )
    return None if settings.reasoning == "off" else settings.reasoning
