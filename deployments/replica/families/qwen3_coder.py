"""Qwen3-Coder, Qwen3.5 and later, and Nemotron 3. Some versions write `True` and `None`.

<tool_call>
<function=weather>
<parameter=city>
Oslo
</parameter>
</function>
</tool_call>
"""

from deployments.replica.family import Family
from processors.notation.styles import JSON_LITERALS, PYTHON_LITERALS, Notation, Wrap, tagged

FAMILY = Family(
    opener="<tool_call>",
    form=Notation(
        names=(Wrap("\n<function=", ">\n<"),),
        arguments=tagged(
            key=Wrap("parameter=", ">\n"),
            value=Wrap(after="\n</parameter>\n<"),
            end="/function>\n</tool_call>",
            literals=JSON_LITERALS + PYTHON_LITERALS,
        ),
        between="\n<tool_call>",
        calls=Wrap(after="«line»"),
    ),
)
