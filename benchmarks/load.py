"""The client side of the serving benchmarks. Each function takes one measurement of a server."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import aiohttp
import jsonschema

from benchmarks.workloads import Case, response_format

R = TypeVar("R")

DOCUMENT_BUDGET_TOKENS = 160
REPLY_TIMEOUT_S = 1200
CHAT_PATH = "/v1/chat/completions"


class Target(NamedTuple):
    """A running server, and how to ask it."""

    name: str
    url: str
    model: str
    extra: dict[str, Any]  # fields that are added to every request

    def body(
        self, prompt: str, schema: dict[str, Any] | None = None, **fields: Any
    ) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt}]
        if schema:
            fields["response_format"] = response_format(schema)
        return {"model": self.model, "messages": messages, "temperature": 0} | self.extra | fields


class DocumentsResult(NamedTuple):
    rate: float  # valid documents per second
    values: list[Any]  # each reply's document, or None if it is not valid
    tokens: int  # in the valid documents
    forced_tokens: int


async def _send_all(
    target: Target,
    bodies: Sequence[dict[str, Any]],
    clients: int,
    read: Callable[[aiohttp.ClientResponse], Awaitable[R]],
    path: str = CHAT_PATH,
) -> tuple[list[R], float]:
    """Sends the requests, `clients` at a time. Returns the results and the total seconds."""
    free_clients = asyncio.Semaphore(clients)
    unlimited, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(REPLY_TIMEOUT_S)
    async with aiohttp.ClientSession(connector=unlimited, timeout=timeout) as session:

        async def send(body: dict[str, Any]) -> R:
            async with (
                free_clients,
                session.post(target.url + path, json=body) as reply,
            ):
                return await read(reply)

        started = time.perf_counter()
        results = await asyncio.gather(*map(send, bodies))
        return results, time.perf_counter() - started


def replies(
    target: Target, bodies: Sequence[dict[str, Any]], clients: int, path: str = CHAT_PATH
) -> list[Any]:
    return asyncio.run(_send_all(target, bodies, clients, aiohttp.ClientResponse.json, path))[0]


def documents(
    target: Target, schema: dict[str, Any], cases: Sequence[Case], clients: int
) -> DocumentsResult:
    bodies = [target.body(case.prompt, schema, max_tokens=DOCUMENT_BUDGET_TOKENS) for case in cases]
    replies, seconds = asyncio.run(_send_all(target, bodies, clients, aiohttp.ClientResponse.json))
    values = [_valid_value(reply, schema) for reply in replies]
    valid_replies = [
        reply for reply, value in zip(replies, values, strict=True) if value is not None
    ]
    tokens = sum(reply["usage"]["completion_tokens"] for reply in valid_replies)
    forced = sum(
        reply["choices"][0].get("json_report", {}).get("forced_tokens", 0)
        for reply in valid_replies
    )
    return DocumentsResult(len(valid_replies) / seconds, values, tokens, forced)


def _valid_value(reply: dict[str, Any], schema: dict[str, Any]) -> Any:
    try:
        value = json.loads(reply["choices"][0]["message"]["content"])
        jsonschema.validate(value, schema)
    except (KeyError, ValueError, jsonschema.ValidationError):
        return None
    return value


def streamed_tokens_per_second(target: Target, prompts: Sequence[str], length: int) -> float:
    """Streams a reply of `length` tokens for each prompt, all at once."""

    async def count(reply: aiohttp.ClientResponse) -> int:
        last = (await reply.read()).split(b"data: ")[-2]
        return int(json.loads(last)["usage"]["completion_tokens"])

    options = {"max_tokens": length, "ignore_eos": True, "stream_options": {"include_usage": True}}
    bodies = [target.body(prompt, None, stream=True, **options) for prompt in prompts]
    counts, seconds = asyncio.run(_send_all(target, bodies, len(bodies), count))
    return sum(counts) / seconds


def first_token_ms(target: Target, schema: dict[str, Any] | None, case: Case) -> float:
    """The time to the first chunk that has text."""

    async def wait(reply: aiohttp.ClientResponse) -> float:
        async for line in reply.content:
            if not line.startswith(b"data: "):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            if chunk["choices"][0]["delta"].get("content"):
                return time.perf_counter()
        raise RuntimeError(f"{target.name} sent no text")

    async def measure() -> float:
        async with aiohttp.ClientSession() as session:
            await (await session.get(f"{target.url}/health")).read()  # This opens the connection.
            started = time.perf_counter()
            body = target.body(case.prompt, schema, stream=True, max_tokens=DOCUMENT_BUDGET_TOKENS)
            async with session.post(target.url + CHAT_PATH, json=body) as reply:
                return (await wait(reply) - started) * 1000

    milliseconds = asyncio.run(measure())
    time.sleep(0.4)  # Let the abandoned request leave the engine.
    return milliseconds


def reply_ms_under_load(target: Target, requests: int, choices: int) -> float:
    """The time for a reply of 16 tokens, while other requests generate 300 tokens a choice."""
    url = target.url + CHAT_PATH
    long = target.body("hi", n=choices, max_tokens=300, ignore_eos=True, stream=True)
    short = target.body("Say something.", max_tokens=16, ignore_eos=True)

    async def measure() -> float:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            long_replies = await asyncio.gather(
                *(session.post(url, json=long) for _ in range(requests))
            )
            reading = [asyncio.create_task(reply.read()) for reply in long_replies]
            await asyncio.sleep(2)  # Let them all finish their prefill.
            started = time.perf_counter()
            async with session.post(url, json=short, raise_for_status=True) as reply:
                await reply.read()
            milliseconds = (time.perf_counter() - started) * 1000
            for task in reading:
                task.cancel()
            return milliseconds

    milliseconds = asyncio.run(measure())
    time.sleep(2)  # Let the abandoned requests leave the engine.
    return milliseconds
