"""How model families write calls and mark their thinking, as data."""

from typing import NamedTuple

from deployments.config import Markers, ModelSettings
from deployments.protocol.requests import CallForm


class Family(NamedTuple):
    """A call is `opener + gap + document + closer`. Its `form` describes the document."""

    opener: str
    gap: str = ""
    form: CallForm = CallForm(tail="")
    closer: str = ""
    separator: str | None = None  # between calls; None if a reply has one document of calls
    may_omit_opener: bool = False
    has_template: bool = True  # whether the chat template shows tools and earlier calls
    id_length: int | None = None  # of call ids, if the template insists


_HERMES = Family("<tool_call>", "\n", CallForm(tail="\n"), "</tool_call>", separator="\n")
FAMILIES = {
    "hermes": _HERMES,
    "llama3": Family("<|python_tag|>", form=CallForm("parameters", tail=""), may_omit_opener=True),
    "mistral": Family("[TOOL_CALLS]", form=CallForm(in_list=True, tail=""), id_length=9),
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


def family_of(settings: ModelSettings, template: str) -> Family:
    if settings.tool_syntax != "auto":
        family = FAMILIES[settings.tool_syntax]
        return family if "tools" in template else family._replace(has_template=False)
    for name, (needed, foreign) in _SIGNS.items():
        if all(sign in template for sign in needed) and not any(
            sign in template for sign in foreign
        ):
            return FAMILIES[name]
    return FAMILIES["generic"]


def markers_of(settings: ModelSettings, template: str) -> Markers | None:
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
