"""Mistral's models up to Small 3.1.

[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}}]
"""

from deployments.replica.family import Family, nine_characters
from processors.notation.calls import JsonCalls

FAMILY = Family(opener="[TOOL_CALLS]", form=JsonCalls(in_list=True), call_id=nine_characters)
