"""`strictserve verify`: puts a running server through each kind of request, and times it."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import cycle, islice
from statistics import median

import httpx

from deployments.cli import verify_requests
from deployments.cli.verify_requests import Document, ProbeError, Prober
from deployments.tenancy.api_keys import ApiKey, read_keys

MAX_LOAD_REQUESTS = 2000
REQUEST_SECONDS = 300


def verify(url: str, model: str | None, clients: int, seconds: float) -> int:
    """The exit status: 0 if all passed, 1 if a check failed, 2 if the server cannot be asked."""
    try:
        keys = read_keys(None)
    except ValueError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    try:
        return asyncio.run(_verify(url, keys, model, clients, seconds))
    except (httpx.HTTPError, httpx.InvalidURL, ProbeError) as error:
        print(f"strictserve: cannot list the models at {url}: {_cause(error)}", file=sys.stderr)
        return 2


async def _verify(
    url: str, keys: list[ApiKey], only: str | None, clients: int, seconds: float
) -> int:
    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {keys[0].secret}"} if keys else {},
        timeout=REQUEST_SECONDS,
        limits=httpx.Limits(max_connections=None),
    ) as http:
        served = await verify_requests.list_models(http)
        models = [only] if only else served
        passes = [await _verify_model(Prober(http, each), clients, seconds) for each in models]
    print("All checks passed." if all(passes) else "Some checks FAILED.")
    return 0 if all(passes) else 1


async def _verify_model(prober: Prober, clients: int, seconds: float) -> bool:
    print(f"{prober.model}:", flush=True)
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "JSON mode": prober.json_mode,
        "schemas": prober.schemas,
        "tools": prober.tools,
        "streams": prober.streams,
        "budgets": prober.budgets,
        "load": lambda: _load(prober, clients, seconds),
    }
    has_passed = True
    for name, check in checks.items():
        try:
            verdict, detail = "ok", await check()
        except (ProbeError, httpx.HTTPError) as error:
            verdict, detail, has_passed = "FAILED", _cause(error), False
        print(f"  {verdict:6} {name:9}  {detail}", flush=True)
    return has_passed


async def _load(prober: Prober, clients: int, seconds: float) -> str:
    """Each client sends its next request when its last is answered, for so many seconds."""
    cases = islice(cycle(verify_requests.CASES), MAX_LOAD_REQUESTS)
    documents: list[Document] = []
    started = time.monotonic()

    async def client() -> None:
        for case in cases:
            documents.append(await prober.document(case))
            if time.monotonic() > started + seconds:
                return

    for outcome in await asyncio.gather(
        *(client() for _ in range(clients)), return_exceptions=True
    ):
        if outcome:
            raise outcome
    elapsed = time.monotonic() - started
    tokens = sum(each.tokens for each in documents)
    forced = sum(each.forced_tokens for each in documents)
    return (
        f"{len(documents)} valid documents from {clients} clients: "
        f"{len(documents) / elapsed:.1f} a second, {tokens / elapsed:.0f} tokens a second, "
        f"median {median(each.seconds for each in documents):.2f} s, "
        f"{forced / tokens:.0%} of tokens forced"
    )


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__
