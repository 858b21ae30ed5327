"""MiniMax-M3: elements at every depth. A token, shown here as `§`, goes before each tag.

§<tool_call>
§<invoke name="weather">§<city>Oslo§</city>§<days>§<item>3§</item>§</days>§</invoke>
§</tool_call>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Quote, Style, Wrap, Wraps

_TOKEN = "]<]minimax[>["
_TAG = f"{_TOKEN}<"
_STYLE = Style(
    keys=(Quote(_TAG, ">"),),
    key_character=r"[^\s/]",
    strings=(Quote(after=f"{_TAG}/"),),
    around=Wraps.alike("", f"{_TAG}/"),
    member_end="«key»>",
    item=Wrap(f"{_TAG}item>", "item>"),
    braces=Wrap(),
    brackets=Wrap(),
)

FAMILY = Family(
    opener=_TOKEN,
    form=Notation(
        names=(Wrap(f'{_TAG}invoke name="', '">'),),
        arguments=_STYLE,
        nested=_STYLE,
        call_end=f"{_TAG}/invoke>\n",
        between="",
        calls=Wrap("<tool_call>\n", f"{_TAG}/tool_call>"),
    ),
    thinking=Markers(start="<mm:think>", end="</mm:think>", gap=""),
)
