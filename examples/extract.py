"""A pydantic object from a sentence."""

import os

from openai import OpenAI
from pydantic import BaseModel


class Person(BaseModel):
    name: str
    age: int
    city: str


client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
)
model = client.models.list().data[0].id

reply = client.chat.completions.parse(
    model=model,
    messages=[{"role": "user", "content": "Ann is 31 and lives in Oslo."}],
    response_format=Person,
    temperature=0,
)
print(repr(reply.choices[0].message.parsed))
