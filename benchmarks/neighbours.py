"""Times a small request beside each heavy one, at the heavy one's limit and at a tenth of it.

    python -m benchmarks.neighbours [NAME ...]

The model has one layer of random weights, so the figures are the server's own cost.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
import psutil

from benchmarks.common import print_row, print_table
from benchmarks.servers import DUMMY_ENGINE, QUICK_START, one_model

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
KEYS = {"heavy": "heavy-key-of-the-benchmark", "small": "small-key-of-the-benchmark"}
SCALES = (0.1, 1)
REPLY_TIMEOUT_S = 120
PAUSE_S = 0.05  # between two small requests
SENTENCE = "The parcel left Oslo on day 12 and came to Lima by sea. "
AMBIGUOUS = 'root ::= root root | .{1,50} | "(" root ")"'


class Request(NamedTuple):
    path: str
    body: dict[str, Any]
    refusals: tuple[str, ...] = ()  # the error codes that are acceptable replies


def _text(characters: float) -> str:
    return (SENTENCE * int(characters / len(SENTENCE) + 1))[: int(characters)]


def _chat(text: str = "Hi", schema: Any = None, **fields: Any) -> Request:
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 8, "seed": 1} | fields
    if schema:
        shape = {"name": "out", "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
        body["json_options"] = {"schema_in_prompt": False} | fields.get("json_options", {})
    return Request(CHAT, body)


def _record(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _unique_items(count: float, budget: float) -> Request:
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    schema["minItems"] = int(count)
    return _chat(schema=schema, max_tokens=int(budget), json_options={"on_length": "close"})


def _verbatim(scale: float, n: int) -> Request:
    rule = {"type": "string", "x-verbatim": True, "pattern": "^[A-Za-z ]+$"}
    schema = _record({f"f{at}": rule | {"maxLength": 10 + at} for at in range(20)})
    fields = {"truncate_prompt_tokens": 100, "json_options": {"on_length": "partial"}}
    request = _chat(_text(499_000 * scale), schema, **fields)
    return request._replace(refusals=("schema_too_complex",))


def _forced(scale: float, n: int) -> Request:
    schema = _record({"text": {"const": _text(10_000 * scale)}, "ok": {"type": "boolean"}})
    return _chat(schema=schema, n=n, max_tokens=int(3500 * scale) + 50)


def _bad_words(scale: float, n: int) -> Request:
    return _chat(n=n, bad_words=[f"{at} {_text(190)}" for at in range(int(1000 * scale))])


def _ambiguous(scale: float, n: int) -> Request:
    fields: dict[str, Any] = {"max_tokens": 30, "json_options": {"on_length": "partial"}}
    request = _chat(grammar=AMBIGUOUS, n=max(1, int(n * scale)), **fields)
    return request._replace(refusals=("schema_too_complex",))


# Each request is built from a scale, which is 1 at the server's limit, and the largest `n` to use.
HEAVY: dict[str, Callable[[float, int], Request]] = {
    "plain": lambda scale, n: _chat(n=max(1, int(n * scale))),
    "no-room-to-close": lambda scale, n: _unique_items(4000 * scale, 2000 * scale)._replace(
        refusals=("invalid_value",)
    ),
    "closing": lambda scale, n: _unique_items(50 * scale, 300 * scale),
    "verbatim": _verbatim,
    "forced-text": _forced,
    "bad-words": _bad_words,
    "allowed-ids": lambda scale, n: _chat(n=n, allowed_token_ids=list(range(int(49_152 * scale)))),
    "ambiguous-grammar": _ambiguous,
    "many-prompts": lambda scale, n: Request(
        COMPLETIONS, {"prompt": [_text(4000)] * max(1, int(8 * n * scale)), "max_tokens": 1}
    ),
    "truncation": lambda scale, n: _chat(_text(8_000_000 * scale), truncate_prompt_tokens=100),
    "detokenize": lambda scale, n: Request("/detokenize", {"tokens": [300] * int(1e6 * scale)}),
}
SMALL = _chat(schema=_record({"ok": {"type": "boolean"}}), max_tokens=16)


def _memory_mb(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


def _send(client: httpx.Client, request: Request) -> tuple[float, str]:
    """Returns the reply's time in seconds, and "200" or its error code."""
    started = time.monotonic()
    reply = client.post(request.path, json=request.body)
    seconds = time.monotonic() - started
    if reply.is_success:
        return seconds, "200"
    if (code := reply.json()["error"]["code"]) not in request.refusals:
        raise RuntimeError(f"A request failed: {reply.text[:500]}")
    return seconds, code


def _measure(
    heavy: httpx.Client, small: httpx.Client, request: Request, processes: list[psutil.Process]
) -> list[str]:
    """One key sends small requests, one at a time, for as long as the other's heavy one runs."""
    before = peak = _memory_mb(processes)
    waits: list[float] = []
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(_send, heavy, request)
        while not (waits and running.done()):
            time.sleep(PAUSE_S)
            waits.append(_send(small, SMALL)[0])
            peak = max(peak, _memory_mb(processes))
    seconds, outcome = running.result()
    return [f"{max(waits):.2f}", f"{seconds:.2f}", f"{peak - before:.0f}", outcome]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(HEAVY), help=", ".join(HEAVY))
    cases = {name: HEAVY[name] for name in parser.parse_args().names}
    env = QUICK_START | {"STRICTSERVE_API_KEYS": ",".join(KEYS.values())}
    with one_model("dummy", DUMMY_ENGINE, env) as server:
        heavy, small = (
            httpx.Client(base_url=server.url, headers={"x-api-key": key}, timeout=REPLY_TIMEOUT_S)
            for key in KEYS.values()
        )
        for request in (SMALL, _verbatim(0.001, 1), HEAVY["plain"](1, 128)):  # These warm it up.
            _send(heavy, request)
        print(f"Alone, the small request takes {_send(small, SMALL)[0]:.2f} s.")
        processes = server.processes()
        print_table(["heavy request", "scale", "longest wait, s", "its time, s", "MB", "reply"], [])
        for name, make in cases.items():
            for scale in SCALES:
                row = [name, f"{scale:g}", *_measure(heavy, small, make(scale, 128), processes)]
                print_row(row)


if __name__ == "__main__":
    main()
