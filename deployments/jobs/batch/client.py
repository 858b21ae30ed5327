"""A batch job's HTTP client. It sends one request, and says whether the row should be retried."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

import aiohttp
import msgspec

from deployments.jobs.batch.errors import JobError, RowError, printable_excerpt
from deployments.jobs.batch.output_file import RowResponse
from deployments.jobs.batch.rows import JSON_DECODE_ERRORS, RequestRow

CONNECT_TIMEOUT_S = 60
# This is far beyond the server's own deadline, which is what should end a slow request.
READ_TIMEOUT_S = 3600
LIST_MODELS_TIMEOUT_S = 30


class AttemptOutcome(Enum):
    FINAL = auto()  # The row got a result, or an error that a retry would only repeat.
    SERVER_BUSY = auto()  # The server asks for fewer requests.
    SERVER_DOWN = auto()  # The server cannot serve any row at the moment.
    AMBIGUOUS_FAILURE = auto()  # The request failed, and the row or the server may be the cause.


class Attempt(NamedTuple):
    """The result of sending a row once."""

    outcome: AttemptOutcome
    response: RowResponse | None
    error: RowError | None
    retry_after_s: float = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class _ReplyUsage(msgspec.Struct):
    """Token counts. Each dialect uses one of the two names for each count, so the other is 0."""

    prompt_tokens: int = 0
    input_tokens: int = 0
    completion_tokens: int = 0
    output_tokens: int = 0


class _ReplyError(msgspec.Struct):
    code: str | int | None = None
    message: str = ""


class _ReplyBody(msgspec.Struct):
    usage: _ReplyUsage | None = None
    error: _ReplyError | str | None = None


class _ListedModel(msgspec.Struct):
    id: str


class _ModelListing(msgspec.Struct):
    data: list[_ListedModel]


_decode_reply_body = msgspec.json.Decoder(_ReplyBody).decode


class BatchClient:
    """Sends rows to one server.

    It uses aiohttp, because httpx's cost per request grows with the number of open connections.
    """

    def __init__(self, url: str, api_key: str | None) -> None:
        self.url = url.rstrip("/")
        authorization = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json"} | authorization,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=READ_TIMEOUT_S),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def list_models(self) -> list[str] | None:
        """Returns the names of the server's models, or None if it is too busy to list them.

        Raises JobError if the URL or the key is wrong.
        """
        url, timeout = f"{self.url}/models", aiohttp.ClientTimeout(LIST_MODELS_TIMEOUT_S)
        try:
            async with self._session.get(url, timeout=timeout, allow_redirects=False) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise JobError(f"cannot reach {self.url}: {_error_text(error)}") from None
        if reply.status in (429, 503):
            return None
        if reply.status == 200:
            with suppress(*JSON_DECODE_ERRORS):
                return [model.id for model in msgspec.json.decode(body, type=_ModelListing).data]
        raise _wrong_url_or_key_error(url, reply.status)

    async def send(self, row: RequestRow) -> Attempt:
        """Sends a row once. Raises JobError if no row could succeed with this URL and key."""
        return await self._post(row.route, row.body)

    async def is_model_healthy(self, row: RequestRow) -> bool:
        """Asks the row's model for one token, to see whether it fails for other prompts too."""
        body: dict[str, Any] = {"model": row.model, "max_tokens": 1}
        if row.route == "/v1/completions":
            route = row.route
            body["prompt"] = "Hi"
        else:
            route = "/v1/chat/completions"
            body["messages"] = [{"role": "user", "content": "Hi"}]
        attempt = await self._post(route, msgspec.json.encode(body))
        return attempt.outcome is AttemptOutcome.FINAL

    async def _post(self, route: str, body: bytes) -> Attempt:
        url = self.url + route.removeprefix("/v1")
        try:
            async with self._session.post(
                url, data=aiohttp.BytesPayload(body), allow_redirects=False
            ) as reply:
                return _classify_reply(url, reply, await reply.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            row_error = RowError("connection_failed", _error_text(error))
            return Attempt(AttemptOutcome.SERVER_DOWN, response=None, error=row_error)
        except (aiohttp.ClientError, TimeoutError) as error:
            row_error = RowError("connection_lost", _error_text(error))
            return Attempt(AttemptOutcome.AMBIGUOUS_FAILURE, response=None, error=row_error)


def _classify_reply(url: str, reply: aiohttp.ClientResponse, data: bytes) -> Attempt:
    """Applies the table under "When the server fails" in docs/batch.md to one reply."""
    status, body = reply.status, None
    try:
        body = _decode_reply_body(data.decode())
        stored_body = msgspec.json.format(data, indent=-1)
    except JSON_DECODE_ERRORS:
        stored_body = msgspec.json.encode(data.decode(errors="replace"))
    response = RowResponse(status, reply.headers.get("x-request-id", ""), msgspec.Raw(stored_body))
    if status == 200 and body:
        usage = body.usage or _ReplyUsage()
        return Attempt(
            AttemptOutcome.FINAL,
            response,
            error=None,
            prompt_tokens=usage.prompt_tokens + usage.input_tokens,
            output_tokens=usage.completion_tokens + usage.output_tokens,
        )
    reported = body.error if body and isinstance(body.error, _ReplyError) else _ReplyError()
    code = reported.code if isinstance(reported.code, str) else f"http_{status}"
    error = RowError(code, reported.message or printable_excerpt(data.decode(errors="replace")))
    if status in (400, 413, 422) or code in ("model_not_found", "not_found"):
        outcome = AttemptOutcome.FINAL
    elif status == 429:
        outcome = AttemptOutcome.SERVER_BUSY
    elif status == 404 or (status == 503 and code != "replica_lost"):
        # Ray Serve answers 404 while an application is being deployed.
        outcome = AttemptOutcome.SERVER_DOWN
    elif status in (200, 408) or status >= 500:
        outcome = AttemptOutcome.AMBIGUOUS_FAILURE
    else:
        raise _wrong_url_or_key_error(url, status)
    retry_after_s = _parse_retry_after(reply.headers.get("retry-after", ""))
    return Attempt(outcome, response, error, retry_after_s)


def _wrong_url_or_key_error(url: str, status: int) -> JobError:
    if status in (401, 403):
        advice = "It needs a key that it knows, in STRICTSERVE_API_KEYS or --api-key-file"
    else:
        advice = "That is not OpenAI's API, whose URL ends in /v1"
    return JobError(f"{url} answered with status {status}. {advice}")


def _parse_retry_after(header: str) -> float:
    """Returns the seconds to wait. The header holds seconds or a date, and anything else is 0."""
    with suppress(ValueError):
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def _error_text(error: Exception) -> str:
    return str(error) or type(error).__name__
