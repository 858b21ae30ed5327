"""Values that are copied from the text, with their places and how sure the model was."""

import os

from openai import OpenAI
from pydantic import BaseModel, Field

COPIED = {"x-verbatim": True}


class Player(BaseModel):
    name: str = Field(json_schema_extra=COPIED)
    city: str | None = Field(json_schema_extra=COPIED)
    score: int = Field(ge=0, le=100)


client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
)
model = client.models.list().data[0].id

reply = client.chat.completions.parse(
    model=model,
    messages=[{"role": "user", "content": "Ida came to Oslo, and her score was 150."}],
    response_format=Player,
    temperature=0,
    # By default, a score that `le=100` would bend is an error.
    extra_body={"json_options": {"confidence": True, "on_altered": "accept"}},
)
choice = reply.choices[0]
for name, value in choice.message.parsed:
    field = choice.json_report["fields"][f"/{name}"]
    verdict = "overruled" if field["overruled"] else f"probability {field['probability']:.2f}"
    if place := choice.json_report["sources"].get(f"/{name}"):
        verdict += f", characters {place['start']} to {place['end']}"
    print(f"{name}: {value!r} ({verdict})")
