"""Gemma 4. Keys are bare at every depth, and a token of its own goes around a string.

<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:3}<tool_call|>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Quote, Style, Wrap

_STYLE = Style(
    keys=(Quote(after=":"),),
    key_character=r"[^\n{}\[\],<]",
    strings=(Quote('<|"|>', '<|"|>'),),
    braces=Wrap("{", "}"),
    comma=",",
)

FAMILY = Family(
    opener="<|tool_call>",
    form=Notation(
        names=(Wrap("call:"),),
        arguments=_STYLE,
        nested=_STYLE,
        call_end="<tool_call|>",
        between="<|tool_call>",
        sorts_keys=True,
    ),
    thinking=Markers(start="<|channel>thought\n", end="<channel|>", gap=""),
)
