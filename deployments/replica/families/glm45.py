"""GLM-4.5 and GLM-4.6.

<tool_call>weather
<arg_key>city</arg_key>
<arg_value>Oslo</arg_value>
</tool_call>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Wrap, tagged

FAMILY = Family(
    opener="<tool_call>",
    form=Notation(
        names=(Wrap(after="\n"),),
        arguments=tagged(
            key=Wrap("<arg_key>", "</arg_key>\n"),
            value=Wrap("<arg_value>", "</arg_value>\n"),
            end="</tool_call>",
        ),
        between="\n<tool_call>",
    ),
    thinking=Markers(start="\n<think>", end="</think>", gap="\n"),
    writes_gap=True,
    template_markers=("<tool_call>", "</arg_key>\n<arg_value>"),
)
