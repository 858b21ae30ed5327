"""A label with a probability for every option, and a threshold below which a person decides."""

import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

THRESHOLD = 0.6


class Ticket(BaseModel):
    topic: Literal["billing", "delivery", "login", "refund"]


client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
)
model = client.models.list().data[0].id

for text in ["My parcel has not arrived.", "I forgot my password."]:
    reply = client.chat.completions.parse(
        model=model,
        # The prior is measured under the system message, so the instructions go there.
        messages=[
            {"role": "system", "content": "Give the topic of the customer's message."},
            {"role": "user", "content": text},
        ],
        response_format=Ticket,
        temperature=0,
        extra_body={"json_options": {"choose": "debiased", "confidence": True}},
    )
    choice = reply.choices[0]
    probability = choice.json_report["fields"]["/topic"]["probability"]
    verdict = "route it" if probability >= THRESHOLD else "ask a person"
    print(f"{text} {choice.message.parsed.topic} ({probability:.2f}): {verdict}")
