"""Llama 3.1 to 3.3, which make one call, with or without its opener.

<|python_tag|>{"name": "weather", "parameters": {"city": "Oslo"}}
"""

from deployments.replica.family import Family
from processors.notation.calls import JsonCalls

FAMILY = Family(opener="<|python_tag|>", form=JsonCalls("parameters"), may_omit_opener=True)
