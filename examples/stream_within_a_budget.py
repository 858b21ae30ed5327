"""A streamed document that comes to a valid end within 24 tokens."""

import os

from openai import OpenAI
from pydantic import BaseModel


class Lighthouse(BaseModel):
    story: str
    floors: int


client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
)
model = client.models.list().data[0].id

with client.responses.stream(
    model=model,
    input="Tell a long story, of many sentences, about a night in a lighthouse.",
    text_format=Lighthouse,
    max_output_tokens=24,
    temperature=0,
    extra_body={"json_options": {"on_length": "close"}},
) as stream:
    for event in stream:
        if event.type == "response.output_text.delta":
            print(event.delta, end="", flush=True)
    print("\nFloors:", stream.get_final_response().output_parsed.floors)
