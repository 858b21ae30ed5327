"""MiniMax-M2.

<minimax:tool_call>
<invoke name="weather">
<parameter name="city">Oslo</parameter>
</invoke>
</minimax:tool_call>
"""

from deployments.replica.family import Family
from processors.notation.styles import Notation, Wrap, tagged

FAMILY = Family(
    opener="<minimax:tool_call>",
    form=Notation(
        names=(Wrap('\n<invoke name="', '">\n<'),),
        arguments=tagged(
            key=Wrap('parameter name="', '">'), value=Wrap(after="</parameter>\n<"), end="/invoke>"
        ),
        between="",
        calls=Wrap(after="\n</minimax:tool_call>"),
    ),
)
