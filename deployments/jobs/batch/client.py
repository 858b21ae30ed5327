"""Sends one request, and says whose fault it is if that fails."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

import aiohttp
import msgspec

from deployments.jobs.batch.errors import JobError, RowError, excerpt
from deployments.jobs.batch.output import Response
from deployments.jobs.batch.rows import UNREADABLE, Row

CONNECT_SECONDS = 60
REPLY_SECONDS = 3600  # far beyond the server's own deadline, which is the one that should end a row
LISTING_SECONDS = 30


class Verdict(Enum):
    FINAL = auto()  # a result, or an error that the row would get again
    BUSY = auto()  # the server asks for fewer requests
    DOWN = auto()  # it cannot serve any row now
    UNCLEAR = auto()  # it failed, perhaps because of this row


class Attempt(NamedTuple):
    verdict: Verdict
    response: Response | None
    error: RowError | None
    retry_after: float = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class _Usage(msgspec.Struct):
    """Under both dialects' names."""

    prompt_tokens: int = 0
    input_tokens: int = 0
    completion_tokens: int = 0
    output_tokens: int = 0


class _Error(msgspec.Struct):
    code: str | int | None = None
    message: str = ""


class _Body(msgspec.Struct):
    usage: _Usage | None = None
    error: _Error | str | None = None


class _Model(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Model]


_decode = msgspec.json.Decoder(_Body).decode


class Client:
    """On aiohttp, because httpx's pool costs more for each request as its connections grow."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = url.rstrip("/")
        authorization = {"Authorization": f"Bearer {key}"} if key else {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json"} | authorization,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=REPLY_SECONDS),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def models(self) -> list[str] | None:
        """None if the server is too busy to say. Raises JobError if the URL or the key is wrong."""
        url, timeout = f"{self.url}/models", aiohttp.ClientTimeout(LISTING_SECONDS)
        try:
            async with self._session.get(url, timeout=timeout, allow_redirects=False) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise JobError(f"cannot reach {self.url}: {_cause(error)}") from None
        if reply.status in (429, 503):
            return None
        if reply.status == 200:
            with suppress(*UNREADABLE):
                return [model.id for model in msgspec.json.decode(body, type=_Listing).data]
        raise _misdirected(url, reply.status)

    async def send(self, row: Row) -> Attempt:
        """Raises JobError if no row could succeed with this URL and key."""
        return await self._post(row.route, row.body)

    async def works_without(self, row: Row) -> bool:
        """Whether the row's model writes a token for a harmless request."""
        body: dict[str, Any] = {"model": row.model, "max_tokens": 1}
        if row.route == "/v1/completions":
            route, body["prompt"] = row.route, "Hi"
        else:
            route, body["messages"] = "/v1/chat/completions", [{"role": "user", "content": "Hi"}]
        return (await self._post(route, msgspec.json.encode(body))).verdict is Verdict.FINAL

    async def _post(self, route: str, body: bytes) -> Attempt:
        url = self.url + route.removeprefix("/v1")
        try:
            async with self._session.post(
                url, data=aiohttp.BytesPayload(body), allow_redirects=False
            ) as reply:
                return _judge(url, reply, await reply.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            return Attempt(Verdict.DOWN, None, RowError("connection_failed", _cause(error)))
        except (aiohttp.ClientError, TimeoutError) as error:
            return Attempt(Verdict.UNCLEAR, None, RowError("connection_lost", _cause(error)))


def _judge(url: str, reply: aiohttp.ClientResponse, data: bytes) -> Attempt:
    status, body = reply.status, None
    try:
        body = _decode(data.decode())
        stored = msgspec.json.format(data, indent=-1)
    except UNREADABLE:
        stored = msgspec.json.encode(data.decode(errors="replace"))
    response = Response(status, reply.headers.get("x-request-id", ""), msgspec.Raw(stored))
    if status == 200 and body:
        usage = body.usage or _Usage()
        return Attempt(
            Verdict.FINAL,
            response,
            None,
            prompt_tokens=usage.prompt_tokens + usage.input_tokens,
            output_tokens=usage.completion_tokens + usage.output_tokens,
        )
    said = body.error if body and isinstance(body.error, _Error) else _Error()
    code = said.code if isinstance(said.code, str) else f"http_{status}"
    error = RowError(code, said.message or excerpt(data.decode(errors="replace")))
    if status in (400, 413, 422) or code in ("model_not_found", "not_found"):
        verdict = Verdict.FINAL
    elif status == 429:
        verdict = Verdict.BUSY
    elif status == 404 or (status == 503 and code != "replica_lost"):
        verdict = Verdict.DOWN  # Serve answers 404 while an application is being deployed
    elif status in (200, 408) or status >= 500:
        verdict = Verdict.UNCLEAR
    else:
        raise _misdirected(url, status)
    return Attempt(verdict, response, error, _seconds(reply.headers.get("retry-after", "")))


def _misdirected(url: str, status: int) -> JobError:
    if status in (401, 403):
        advice = "It needs a key that it knows, in STRICTSERVE_API_KEYS or --api-key-file"
    else:
        advice = "That is not OpenAI's API, whose URL ends in /v1"
    return JobError(f"{url} answered with status {status}. {advice}")


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        if retry_after.replace(".", "", 1).isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__
