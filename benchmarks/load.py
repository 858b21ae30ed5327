"""The client side of the serving benchmark: one measurement of one server."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import aiohttp
import jsonschema

from benchmarks.workloads import Case

T = TypeVar("T")
R = TypeVar("R")

DOCUMENT_BUDGET = 160
PATIENCE = 1200  # seconds for one reply


class Target(NamedTuple):
    name: str
    url: str
    model: str
    extra: dict[str, Any]

    def body(
        self, prompt: str, schema: dict[str, Any] | None = None, **more: Any
    ) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt}]
        if schema:
            more["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": schema},
            }
        return {"model": self.model, "messages": messages, "temperature": 0} | self.extra | more


class Documents(NamedTuple):
    rate: float  # valid ones a second
    values: list[Any]  # None for one that is not valid
    tokens: int
    forced_tokens: int


async def _each(
    target: Target,
    bodies: Sequence[dict[str, Any]],
    clients: int,
    read: Callable[[aiohttp.ClientResponse], Awaitable[R]],
) -> tuple[list[R], float]:
    """Each client sends its next request when its last is answered."""
    turns = asyncio.Semaphore(clients)
    unlimited, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(PATIENCE)
    async with aiohttp.ClientSession(connector=unlimited, timeout=patience) as session:

        async def send(body: dict[str, Any]) -> R:
            async with turns, session.post(f"{target.url}/v1/chat/completions", json=body) as reply:
                return await read(reply)

        started = time.perf_counter()
        results = await asyncio.gather(*map(send, bodies))
        return results, time.perf_counter() - started


def replies(target: Target, bodies: Sequence[dict[str, Any]], clients: int) -> list[Any]:
    return asyncio.run(_each(target, bodies, clients, aiohttp.ClientResponse.json))[0]


def documents(
    target: Target, schema: dict[str, Any], cases: Sequence[Case], clients: int
) -> Documents:
    bodies = [target.body(case.prompt, schema, max_tokens=DOCUMENT_BUDGET) for case in cases]
    replies, seconds = asyncio.run(_each(target, bodies, clients, aiohttp.ClientResponse.json))
    values = [_valid(reply, schema) for reply in replies]
    good = [reply for reply, value in zip(replies, values, strict=True) if value is not None]
    tokens = sum(reply["usage"]["completion_tokens"] for reply in good)
    forced = sum(
        reply["choices"][0].get("json_report", {}).get("forced_tokens", 0) for reply in good
    )
    return Documents(len(good) / seconds, values, tokens, forced)


def _valid(reply: dict[str, Any], schema: dict[str, Any]) -> Any:
    try:
        value = json.loads(reply["choices"][0]["message"]["content"])
        jsonschema.validate(value, schema)
    except (KeyError, ValueError, jsonschema.ValidationError):
        return None
    return value


def streamed_tokens(target: Target, prompts: Sequence[str], length: int) -> float:
    """Tokens a second, with one client for each prompt."""

    async def count(reply: aiohttp.ClientResponse) -> int:
        last = (await reply.read()).split(b"data: ")[-2]
        return int(json.loads(last)["usage"]["completion_tokens"])

    options = {"max_tokens": length, "ignore_eos": True, "stream_options": {"include_usage": True}}
    bodies = [target.body(prompt, None, stream=True, **options) for prompt in prompts]
    counts, seconds = asyncio.run(_each(target, bodies, len(bodies), count))
    return sum(counts) / seconds


def first_token(target: Target, schema: dict[str, Any] | None, case: Case) -> float:
    """Milliseconds to the first chunk that has text."""

    async def wait(reply: aiohttp.ClientResponse) -> float:
        async for line in reply.content:
            if line.startswith(b"data: ") and json.loads(line[6:])["choices"][0]["delta"].get(
                "content"
            ):
                return time.perf_counter()
        raise RuntimeError(f"{target.name} sent no text")

    async def measure() -> float:
        async with aiohttp.ClientSession() as session:
            await (await session.get(f"{target.url}/health")).read()  # opens the connection
            started = time.perf_counter()
            body = target.body(case.prompt, schema, stream=True, max_tokens=DOCUMENT_BUDGET)
            async with session.post(f"{target.url}/v1/chat/completions", json=body) as reply:
                return (await wait(reply) - started) * 1000

    milliseconds = asyncio.run(measure())
    time.sleep(0.4)  # for the abandoned request to leave the engine
    return milliseconds


def beside_a_crowd(target: Target, requests: int, choices: int) -> float:
    """Milliseconds for a reply of 16 tokens, while others are generating 300 tokens a choice."""
    url = f"{target.url}/v1/chat/completions"
    long = target.body("hi", n=choices, max_tokens=300, ignore_eos=True, stream=True)
    short = target.body("Say something.", max_tokens=16, ignore_eos=True)

    async def measure() -> float:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            crowd = await asyncio.gather(*(session.post(url, json=long) for _ in range(requests)))
            reading = [asyncio.create_task(reply.read()) for reply in crowd]
            await asyncio.sleep(2)  # until all are past their prefill
            started = time.perf_counter()
            async with session.post(url, json=short, raise_for_status=True) as reply:
                await reply.read()
            milliseconds = (time.perf_counter() - started) * 1000
            for task in reading:
                task.cancel()
            return milliseconds

    milliseconds = asyncio.run(measure())
    time.sleep(2)  # for the abandoned requests to leave the engine
    return milliseconds
