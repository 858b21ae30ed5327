"""A call whose arguments always fit the tool's schema, then an answer from its result."""

import os
from typing import Literal

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

STOCK = {"nails": 120, "glue": 4, "rope": 0}


class StockLevel(BaseModel):
    """How many of a part are in stock."""

    part: Literal["nails", "glue", "rope"]


client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
)
model = client.models.list().data[0].id

messages = [{"role": "user", "content": "How much glue do we have?"}]
tools = [pydantic_function_tool(StockLevel)]
reply = client.chat.completions.parse(
    model=model,
    messages=messages,
    tools=tools,
    tool_choice="required",
    parallel_tool_calls=False,
    temperature=0,
)
messages.append(reply.choices[0].message)
for call in reply.choices[0].message.tool_calls:
    part = call.function.parsed_arguments.part
    messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{part}: {STOCK[part]}"})
answer = client.chat.completions.create(
    model=model, messages=messages, tools=tools, tool_choice="none", temperature=0, max_tokens=40
)
print(answer.choices[0].message.content)
