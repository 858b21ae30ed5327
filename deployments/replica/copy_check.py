"""Finds out at start whether a model that reads images copies from the schema instead of looking.

Shown an `enum`, SmolVLM-256M answers with its first value whatever the image. Removing the model's
prior for each value undoes that, so such a model gets `choose: debiased` by default.
"""

import json
import pickle
from contextlib import aclosing
from io import BytesIO

import PIL.Image

from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Transcript
from deployments.protocol.requests import (
    Chat,
    Compiled,
    GenerateRequest,
    ReplicaRequest,
    Sampling,
    ShownSchema,
)
from deployments.replica.model import ServedModel
from processors.compile import schema_grammar
from processors.schema.source.client_schema import ClientSchema

_QUESTION = "Which colour fills this picture?"
# The picture is yellow. Two orders tell a model that copies from one that merely guesses wrong.
_ORDERS = (["purple", "yellow", "black"], ["black", "purple", "yellow"])


async def copies_first_value(model: ServedModel) -> bool:
    if not (model.reads_images and model.reports_probabilities):
        return False
    for colours in _ORDERS:
        try:
            if await _answer(model, colours) != json.dumps({"colour": colours[0]}):
                return False
        except ApiError:  # The model has no chat template, or the image exceeds its context.
            return False
    return True


async def _answer(model: ServedModel, colours: list[str]) -> str:
    properties = {"colour": {"enum": colours}}
    schema = json.dumps({"type": "object", "properties": properties, "required": ["colour"]})
    grammar = schema_grammar(ClientSchema(schema), "spaced", extra_keys=False)
    key = f"copy-check-{colours[0]}"
    compiled = Compiled(key, pickle.dumps(grammar), ShownSchema(schema), checked_after=())
    PIL.Image.new("RGB", (64, 64), "yellow").save(file := BytesIO(), "PNG")
    content = [Image(file.getvalue(), param=""), _QUESTION]
    chat = Chat([{"role": "user", "content": content}], effort="none", thinking_budget=0)
    generation = GenerateRequest(
        chat,
        Sampling(temperature=0),
        n=1,
        max_tokens=32,
        stream=False,
        prompt_param="",
        budget_param="",
    )
    request = ReplicaRequest(
        generation,
        on_length="error",
        schema_in_prompt=True,
        document_key=compiled.key,
        calls_key=None,
        inline_grammars=(compiled,),
    )
    transcript = Transcript(1)
    async with aclosing(model.generate(request)) as batches:
        async for events in batches:
            for event in events:
                transcript.add(event)
    return transcript.choices[0].text
