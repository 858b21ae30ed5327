"""The requests of `strictserve verify`. Their judge, `jsonschema`, is not the server's."""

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

Json = dict[str, Any]

BUDGET = 96  # tokens. Closing is on, so that a rambling model is no fault of the server


class ProbeError(Exception):
    pass


class Case(NamedTuple):
    prompt: str
    schema: Json


class Document(NamedTuple):
    tokens: int
    forced_tokens: int
    seconds: float


def _record(**properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


PERSON = Case(
    "Ann Lee is 31 and lives in Oslo.",
    _record(name={"type": "string"}, age={"type": "integer", "minimum": 0, "maximum": 130}),
)
CASES = [
    PERSON,
    Case(
        "Ticket AB-204: the kettle came late, and was billed twice.",
        _record(
            ticket={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
            tags={"type": "array", "items": {"enum": ["late", "billing"]}, "uniqueItems": True},
        ),
    ),
    Case(
        "The order is for 2 lamps at 12.50 each.",
        _record(
            items={
                "type": "array",
                "items": _record(
                    product={"type": "string", "maxLength": 20},
                    price={"anyOf": [{"type": "number", "multipleOf": 0.25}, {"type": "null"}]},
                ),
                "minItems": 1,
                "maxItems": 2,
            }
        ),
    ),
]
TOO_LONG = Case("Tell a long story.", _record(story={"type": "string", "minLength": 5000}))
ENDLESS = Case("Count to 500.", {"type": "array", "items": {"type": "integer"}, "minItems": 2})


def judge(text: str, schema: Json) -> None:
    def without_repeats(members: list[tuple[str, Any]]) -> Json:
        if len(dict(members)) < len(members):
            raise ValueError("a key is repeated")
        return dict(members)

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        value = json.loads(
            text, parse_float=Decimal, parse_constant=refuse, object_pairs_hook=without_repeats
        )
        jsonschema.validate(value, json.loads(json.dumps(schema), parse_float=Decimal))
    except ValueError as error:
        raise ProbeError(f"a 200 held {shorten(text)!a}, which is not JSON: {error}") from None
    except jsonschema.ValidationError as error:
        raise ProbeError(f"a 200 held {shorten(text)!a}, and {error.message!a}") from None


@contextmanager
def _reading(reply: httpx.Response, status: int = 200) -> Iterator[None]:
    """A wrong status, or a body of the wrong shape, is a ProbeError."""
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
    with _reading(reply):
        first, *others = (model["id"] for model in reply.json()["data"])
    return [first, *others]


class Prober:
    """Each check says what it saw, or raises ProbeError."""

    def __init__(self, http: httpx.AsyncClient, model: str) -> None:
        self._http, self.model = http, model

    async def json_mode(self) -> str:
        reply = await self._ask(
            f"{PERSON.prompt} Give her name and age as JSON.",
            response_format={"type": "json_object"},
        )
        with _reading(reply):
            text = reply.json()["choices"][0]["message"]["content"]
            judge(text, {"type": "object"})
        return ascii(shorten(text))

    async def schemas(self) -> str:
        await asyncio.gather(*map(self.document, CASES))
        return "bounds, patterns, unique items, unions and nesting"

    async def tools(self) -> str:
        function = {"name": "add_person", "parameters": PERSON.schema}
        tools = [{"type": "function", "function": function}]
        reply = await self._ask(
            PERSON.prompt, tools=tools, tool_choice="required", parallel_tool_calls=False
        )
        with _reading(reply):
            (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            if name != function["name"]:
                raise ProbeError(f"it called {name!a}, which was not offered")
            judge(arguments, PERSON.schema)
        return f"{name} {shorten(arguments)!a}"

    async def streams(self) -> str:
        reply = await self._ask_for(PERSON, stream=True)
        with _reading(reply):
            lines = reply.text.split("\n")
            *events, last = (line[len("data: ") :] for line in lines if line.startswith("data: "))
            if last != "[DONE]":
                raise ProbeError(f"the stream ended with {shorten(last)!a}")
            deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
            judge("".join(delta.get("content") or "" for delta in deltas), PERSON.schema)
        return f"a valid document in {len(events)} events"

    async def budgets(self, budget: int = 24) -> str:
        if (used := (await self.document(ENDLESS, budget)).tokens) > budget:
            raise ProbeError(f"a reply took {used} tokens of a budget of {budget}")
        options = {"on_length": "error", "on_altered": "accept"}
        reply = await self._ask_for(TOO_LONG, max_tokens=8, json_options=options)
        with _reading(reply, 400):
            if (reason := reply.json()["error"]["reason"]) != "truncated":
                raise ProbeError(f"a cut document was reported as {reason!a}")
        return f"closed in {used} tokens of {budget}; a cut document is a 400"

    async def document(self, case: Case, budget: int = BUDGET) -> Document:
        started = time.monotonic()
        reply = await self._ask_for(case, max_tokens=budget)
        seconds = time.monotonic() - started
        with _reading(reply):
            body = reply.json()
            (choice,) = body["choices"]
            judge(choice["message"]["content"], case.schema)
            tokens = body["usage"]["completion_tokens"]
            return Document(tokens, choice["json_report"]["forced_tokens"], seconds)

    async def _ask_for(self, case: Case, **fields: Any) -> httpx.Response:
        shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": case.schema}}
        return await self._ask(case.prompt, response_format=shape, **fields)

    async def _ask(self, prompt: str, **fields: Any) -> httpx.Response:
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": BUDGET,
            "reasoning_effort": "none",
            # The probes test the masks, whatever values a model has in mind.
            "json_options": {"on_length": "close", "on_altered": "accept"},
        }
        return await self._http.post("chat/completions", json=body | fields)
