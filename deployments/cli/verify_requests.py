"""The requests that `strictserve verify` sends, and the checks on their replies.

Replies are validated with `jsonschema`, which is independent of the server's own validator.
"""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

import httpx
import jsonschema

from processors.errors import shorten

JsonObject = dict[str, Any]

# Requests ask for closing, so a model that writes more than this does not fail a check.
DEFAULT_BUDGET_TOKENS = 96


class ProbeError(Exception):
    """A reply that fails a check. The message says what was wrong with it."""


class ProbeCase(NamedTuple):
    prompt: str
    schema: JsonObject


class DocumentStats(NamedTuple):
    tokens: int
    forced_tokens: int
    seconds: float


def _closed_object(**properties: JsonObject) -> JsonObject:
    """Returns the schema of an object that has all these properties and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


PERSON_CASE = ProbeCase(
    "Ann Lee is 31 and lives in Oslo.",
    _closed_object(name={"type": "string"}, age={"type": "integer", "minimum": 0, "maximum": 130}),
)
PROBE_CASES = [
    PERSON_CASE,
    ProbeCase(
        "Ticket AB-204: the kettle came late, and was billed twice.",
        _closed_object(
            ticket={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
            tags={"type": "array", "items": {"enum": ["late", "billing"]}, "uniqueItems": True},
        ),
    ),
    ProbeCase(
        "The order is for 2 lamps at 12.50 each.",
        _closed_object(
            items={
                "type": "array",
                "items": _closed_object(
                    product={"type": "string", "maxLength": 20},
                    price={"anyOf": [{"type": "number", "multipleOf": 0.25}, {"type": "null"}]},
                ),
                "minItems": 1,
                "maxItems": 2,
            }
        ),
    ),
]
TOO_LONG_CASE = ProbeCase(
    "Tell a long story.", _closed_object(story={"type": "string", "minLength": 5000})
)
ENDLESS_CASE = ProbeCase(
    "Count to 500.", {"type": "array", "items": {"type": "integer"}, "minItems": 2}
)


def validate_document(text: str, schema: JsonObject) -> None:
    """Raises ProbeError unless `text` is strict JSON that the schema accepts, unrounded."""

    def refuse_repeated_keys(members: list[tuple[str, Any]]) -> JsonObject:
        if len(dict(members)) < len(members):
            raise ValueError("a key is repeated")
        return dict(members)

    def refuse_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        value = json.loads(
            text,
            parse_float=Decimal,
            parse_constant=refuse_constant,
            object_pairs_hook=refuse_repeated_keys,
        )
        jsonschema.validate(value, json.loads(json.dumps(schema), parse_float=Decimal))
    except ValueError as error:
        raise ProbeError(f"a 200 held {shorten(text)!a}, which is not JSON: {error}") from None
    except jsonschema.ValidationError as error:
        raise ProbeError(f"a 200 held {shorten(text)!a}, and {error.message!a}") from None


@contextmanager
def _expect_reply(reply: httpx.Response, status: int = 200) -> Iterator[None]:
    """Raises ProbeError if the status is wrong, or if the block fails to read the reply's body."""
    if reply.status_code != status:
        raise ProbeError(f"the status was {reply.status_code}: {shorten(reply.text)!a}")
    try:
        yield
    except (LookupError, TypeError, ValueError):
        raise ProbeError(f"the reply is not in OpenAI's shape: {shorten(reply.text)!a}") from None


async def list_models(http: httpx.AsyncClient) -> list[str]:
    reply = await http.get("models")
    if reply.status_code == 401:
        raise ProbeError("it needs a key, in STRICTSERVE_API_KEYS")
    with _expect_reply(reply):
        # The unpacking fails on an empty list, which would leave nothing to verify.
        first, *others = (model["id"] for model in reply.json()["data"])
    return [first, *others]


class ModelProber:
    """Runs checks on one model. Each returns a line on what it saw, or raises ProbeError."""

    def __init__(self, http: httpx.AsyncClient, model: str) -> None:
        self._http, self.model = http, model

    async def check_json_mode(self) -> str:
        reply = await self._post_chat(
            f"{PERSON_CASE.prompt} Give her name and age as JSON.",
            response_format={"type": "json_object"},
        )
        with _expect_reply(reply):
            text = reply.json()["choices"][0]["message"]["content"]
            validate_document(text, {"type": "object"})
        return ascii(shorten(text))

    async def check_schemas(self) -> str:
        await asyncio.gather(*map(self.generate_document, PROBE_CASES))
        return "bounds, patterns, unique items, unions and nesting"

    async def check_tools(self) -> str:
        function = {"name": "add_person", "parameters": PERSON_CASE.schema}
        tools = [{"type": "function", "function": function}]
        reply = await self._post_chat(
            PERSON_CASE.prompt, tools=tools, tool_choice="required", parallel_tool_calls=False
        )
        with _expect_reply(reply):
            (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            if name != function["name"]:
                raise ProbeError(f"it called {name!a}, which was not offered")
            validate_document(arguments, PERSON_CASE.schema)
        return f"{name} {shorten(arguments)!a}"

    async def check_streams(self) -> str:
        reply = await self._post_case(PERSON_CASE, stream=True)
        with _expect_reply(reply):
            lines = reply.text.split("\n")
            *events, last = (line[len("data: ") :] for line in lines if line.startswith("data: "))
            if last != "[DONE]":
                raise ProbeError(f"the stream ended with {shorten(last)!a}")
            deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
            validate_document(
                "".join(delta.get("content") or "" for delta in deltas), PERSON_CASE.schema
            )
        return f"a valid document in {len(events)} events"

    async def check_budgets(self, budget: int = 24) -> str:
        if (used := (await self.generate_document(ENDLESS_CASE, budget)).tokens) > budget:
            raise ProbeError(f"a reply took {used} tokens of a budget of {budget}")
        options = {"on_length": "error", "on_altered": "accept"}
        reply = await self._post_case(TOO_LONG_CASE, max_tokens=8, json_options=options)
        with _expect_reply(reply, 400):
            if (reason := reply.json()["error"]["reason"]) != "truncated":
                raise ProbeError(f"a cut document was reported as {reason!a}")
        return f"closed in {used} tokens of {budget}; a cut document is a 400"

    async def generate_document(
        self, case: ProbeCase, budget: int = DEFAULT_BUDGET_TOKENS
    ) -> DocumentStats:
        started = time.monotonic()
        reply = await self._post_case(case, max_tokens=budget)
        seconds = time.monotonic() - started
        with _expect_reply(reply):
            body = reply.json()
            (choice,) = body["choices"]
            validate_document(choice["message"]["content"], case.schema)
            tokens = body["usage"]["completion_tokens"]
            return DocumentStats(tokens, choice["json_report"]["forced_tokens"], seconds)

    async def _post_case(self, case: ProbeCase, **fields: Any) -> httpx.Response:
        response_format = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": case.schema},
        }
        return await self._post_chat(case.prompt, response_format=response_format, **fields)

    async def _post_chat(self, prompt: str, **fields: Any) -> httpx.Response:
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": DEFAULT_BUDGET_TOKENS,
            "reasoning_effort": "none",
            # These checks test the masks and not the model, so altered values are accepted.
            "json_options": {"on_length": "close", "on_altered": "accept"},
        }
        return await self._http.post("chat/completions", json=body | fields)
