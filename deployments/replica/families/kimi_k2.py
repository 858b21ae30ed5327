"""Kimi K2 and K2.5. A call's id holds the tool's name, and its number in the conversation.

<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>
{"city": "Oslo"}<|tool_call_end|><|tool_calls_section_end|>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import COMPACT_OR_SPACED_JSON, Notation, Wrap

FAMILY = Family(
    opener="<|tool_calls_section_begin|>",
    form=Notation(
        names=(Wrap("<|tool_call_begin|>functions.", ":«number»<|tool_call_argument_begin|>"),),
        arguments=COMPACT_OR_SPACED_JSON,
        nested=COMPACT_OR_SPACED_JSON,
        call_end="<|tool_call_end|>",
        between="",
        calls=Wrap(after="<|tool_calls_section_end|>"),
    ),
    thinking=Markers(start="<think>", end="</think>", gap=""),
    call_id=lambda given, name, number: f"functions.{name}:{number}",
)
