"""Qwen2.5, Qwen3, Granite 4, SmolLM3, Hermes and many others.

<tool_call>
{"name": "weather", "arguments": {"city": "Oslo"}}
</tool_call>
"""

from deployments.replica.family import Family
from processors.notation.calls import JsonCalls

FAMILY = Family(
    opener="<tool_call>",
    gap="\n",
    form=JsonCalls(tail="\n"),
    closer="</tool_call>",
    separator="\n",
    template_markers=("<tool_call>", "arguments"),
)
