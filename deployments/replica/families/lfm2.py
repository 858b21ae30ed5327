"""LFM2 and LFM2.5, which write Python. Inside a list or a dict they may write JSON too.

<|tool_call_start|>[weather(city='Oslo', metric=True)]<|tool_call_end|>
"""

from deployments.replica.family import Family
from processors.notation.styles import (
    PYTHON_LITERALS,
    PYTHON_OR_JSON,
    PYTHON_STRINGS,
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
            strings=PYTHON_STRINGS,
            braces=Wrap("(", ")"),
            comma=", ",
            literals=PYTHON_LITERALS,
        ),
        nested=PYTHON_OR_JSON,
        between=", ",
        calls=Wrap("[", "]"),
    ),
    closer="<|tool_call_end|>",
    template_markers=("List of tools: ",),
)
