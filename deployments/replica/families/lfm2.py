"""LFM2 and LFM2.5, which write Python. Inside a list or a dict they may write JSON too.

<|tool_call_start|>[weather(city='Oslo', metric=True)]<|tool_call_end|>
"""

from deployments.replica.family import Family
from processors.notation.styles import (
    JSON_LITERALS,
    PYTHON_LITERALS,
    Notation,
    Quote,
    Style,
    Wrap,
)

FAMILY = Family(
    opener="<|tool_call_start|>",
    form=Notation(
        names=(Wrap(),),
        arguments=Style(
            keys=(Quote(after="="),),
            key_character=r"\w",
            strings=(Quote(escapes="python", ended_by=",)"), Quote(escapes="json")),
            braces=Wrap("(", ")"),
            comma=", ",
            literals=PYTHON_LITERALS,
        ),
        nested=Style(
            keys=(Quote(after=": ", escapes="json"), Quote(after=": ", escapes="python")),
            strings=(Quote(escapes="json"), Quote(escapes="python")),
            braces=Wrap("{", "}"),
            comma=", ",
            literals=PYTHON_LITERALS + JSON_LITERALS,
        ),
        between=", ",
        calls=Wrap("[", "]"),
    ),
    closer="<|tool_call_end|>",
    signs=("<|tool_list_start|>",),
)
