"""Finds out at start whether a model that reads images copies from the schema instead of looking.

Shown an `enum`, SmolVLM-256M mostly answers with its first value, whatever the image. Such a model
is not shown the schema beside an image, unless the client asks for that.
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

_QUESTION = "What is the main colour of this image?"
_COLOURS = ("red", "green", "blue", "black")
MIN_MISLED_ANSWERS = 2  # One could be chance, in a model that merely guesses.


async def is_misled_by_schema(model: ServedModel) -> bool:
    """Whether showing the schema turns right answers about plain pictures into wrong ones."""
    if not model.inputs.reads_images:
        return False
    misled = 0
    try:
        for colour in _COLOURS[1:]:
            is_right = await _names_colour(model, colour, shows_schema=True)
            if not is_right and await _names_colour(model, colour, shows_schema=False):
                misled += 1
    except ApiError:  # The model has no chat template, or the image exceeds its context.
        return False
    return misled >= MIN_MISLED_ANSWERS


async def _names_colour(model: ServedModel, colour: str, *, shows_schema: bool) -> bool:
    properties = {"colour": {"enum": _COLOURS}}
    schema = json.dumps({"type": "object", "properties": properties, "required": ["colour"]})
    grammar = schema_grammar(ClientSchema(schema), "spaced", extra_keys=False)
    compiled = Compiled("copy-check", pickle.dumps(grammar), ShownSchema(schema), checked_after=())
    PIL.Image.new("RGB", (64, 64), colour).save(file := BytesIO(), "PNG")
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
        schema_in_prompt=shows_schema,
        document_key=compiled.key,
        calls_key=None,
        inline_grammars=(compiled,),
    )
    transcript = Transcript(1)
    async with aclosing(model.generate(request)) as batches:
        async for events in batches:
            for event in events:
                transcript.add(event)
    return transcript.choices[0].text == json.dumps({"colour": colour})
