"""GLM-4.7 and later.

<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Wrap, tagged

FAMILY = Family(
    opener="<tool_call>",
    form=Notation(
        names=(Wrap(),),
        arguments=tagged(
            key=Wrap("<arg_key>", "</arg_key>"),
            value=Wrap("<arg_value>", "</arg_value>"),
            end="</tool_call>",
        ),
        between="<tool_call>",
    ),
    thinking=Markers(start="<think>", end="</think>", gap=""),
    template_markers=("<tool_call>", "</arg_key><arg_value>"),
)
