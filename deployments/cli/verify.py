"""`strictserve verify`: sends each kind of request to a running server, and runs a load test."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import cycle, islice
from statistics import median

import httpx

from deployments.cli import verify_requests
from deployments.cli.verify_requests import DocumentStats, ModelProber, ProbeError
from deployments.tenancy.api_keys import ApiKey, read_keys

MAX_LOAD_REQUESTS = 2000
REQUEST_TIMEOUT_S = 300


def run_verify(url: str, model: str | None, clients: int, seconds: float) -> int:
    """Returns the exit status: 0 if all checks pass, 1 if one fails, and 2 if none can be run."""
    try:
        keys = read_keys(None)
    except ValueError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    try:
        return asyncio.run(_verify_models(url, keys, model, clients, seconds))
    except (httpx.HTTPError, httpx.InvalidURL, ProbeError) as error:
        print(
            f"strictserve: cannot list the models at {url}: {_error_text(error)}", file=sys.stderr
        )
        return 2


async def _verify_models(
    url: str, keys: list[ApiKey], only_model: str | None, clients: int, seconds: float
) -> int:
    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {keys[0].secret}"} if keys else {},
        timeout=REQUEST_TIMEOUT_S,
        limits=httpx.Limits(max_connections=None),
    ) as http:
        served = await verify_requests.list_models(http)
        models = [only_model] if only_model else served
        passed = [await _verify_model(ModelProber(http, each), clients, seconds) for each in models]
    print("All checks passed." if all(passed) else "Some checks FAILED.")
    return 0 if all(passed) else 1


async def _verify_model(prober: ModelProber, clients: int, seconds: float) -> bool:
    print(f"{prober.model}:", flush=True)
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "JSON mode": prober.check_json_mode,
        "schemas": prober.check_schemas,
        "tools": prober.check_tools,
        "streams": prober.check_streams,
        "budgets": prober.check_budgets,
        "load": lambda: _run_load_test(prober, clients, seconds),
    }
    has_passed = True
    for name, check in checks.items():
        try:
            verdict, detail = "ok", await check()
        except (ProbeError, httpx.HTTPError) as error:
            verdict, detail, has_passed = "FAILED", _error_text(error), False
        print(f"  {verdict:6} {name:9}  {detail}", flush=True)
    return has_passed


async def _run_load_test(prober: ModelProber, clients: int, seconds: float) -> str:
    """Keeps `clients` requests in flight for `seconds`, and returns a line with the figures.

    Raises the first error that any client met.
    """
    cases = islice(cycle(verify_requests.PROBE_CASES), MAX_LOAD_REQUESTS)
    documents: list[DocumentStats] = []
    started = time.monotonic()

    async def client() -> None:
        for case in cases:
            documents.append(await prober.generate_document(case))
            if time.monotonic() > started + seconds:
                return

    errors = await asyncio.gather(*(client() for _ in range(clients)), return_exceptions=True)
    for error in errors:
        if error:
            raise error
    elapsed = time.monotonic() - started
    tokens = sum(each.tokens for each in documents)
    forced = sum(each.forced_tokens for each in documents)
    return (
        f"{len(documents)} valid documents from {clients} clients: "
        f"{len(documents) / elapsed:.1f} a second, {tokens / elapsed:.0f} tokens a second, "
        f"median {median(each.seconds for each in documents):.2f} s, "
        f"{forced / tokens:.0%} of tokens forced"
    )


def _error_text(error: Exception) -> str:
    return str(error) or type(error).__name__
