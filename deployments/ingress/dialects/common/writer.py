"""The base class of the reply writers, and the parts of a reply that several dialects share."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from starlette.responses import Response

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.stored_responses.client import ResponseStoreClient
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Choice, Delta, FieldReport, Logprob, Source, Transcript


class ReplyWriter:
    """Turns one request's events into a reply: a whole `response`, or the frames of a stream."""

    prefix: str

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.id, self.created = new_id(self.prefix), int(time.time())

    async def conclude(self, store: ResponseStoreClient, size: int) -> None:
        """Called after the final check, and before `response` or `closing`.

        `size` is roughly the bytes of the request and the reply together.
        """

    def response(self) -> Response:
        """Returns the whole reply of a request that is not streamed. It may run on a thread."""
        raise NotImplementedError

    def opening(self) -> Iterator[str]:
        return iter(())

    def frames(self, delta: Delta) -> Iterator[str]:
        raise NotImplementedError

    def closing(self) -> Iterator[str]:
        """Yields a stream's last frames, once every choice has passed the final check."""
        raise NotImplementedError

    def failure(self, error: ApiError) -> str:
        return frame(error.body())

    def report(self, choice: Choice) -> reply_types.JsonReport:
        report: reply_types.JsonReport = {
            "closed_early": choice.finish.closed_early,
            "forced_tokens": choice.finish.forced_tokens,
            "schema_in_prompt": bool(choice.calls) or self.transcript.started.schema_in_prompt,
            "checked_after": list(choice.checked_after or ()),
        }
        if choice.finish.altered:
            report["altered"] = [each.pointer for each in choice.finish.altered]
        if choice.finish.rewritten:
            report["rewritten"] = list(choice.finish.rewritten)
        if fields := choice.finish.fields:
            if choice.finish.closed_early:
                report["cut"], report["filled"] = fields.cut, fields.filled
            elif fields.cut:
                report["cut"] = fields.cut
            if fields.nulled:
                report["nulled"] = fields.nulled
            if fields.sources is not None:
                report["sources"] = {at: _place(each) for at, each in fields.sources.items()}
            if fields.ratings is not None:
                report["fields"] = {at: _confidence(each) for at, each in fields.ratings.items()}
        return report


def _place(source: Source) -> reply_types.SourcePlace:
    message, part, start, end = source
    return {"message": message, "part": part, "start": start, "end": end}


def _confidence(field: FieldReport) -> reply_types.FieldConfidence:
    shape: reply_types.FieldConfidence = {
        "probability": field.probability,
        "overruled": field.overruled,
    }
    if field.alternatives:
        shape["alternatives"] = [{"value": v, "probability": p} for v, p in field.alternatives]
    return shape


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def encoded(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def frame(data: Mapping[str, Any]) -> str:
    """Formats a server-sent event. It is ASCII, because some clients split lines at U+2028."""
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


def usage(transcript: Transcript) -> reply_types.Usage:
    """Returns the usage so far. An unfinished choice is counted by the ids that it streamed."""
    prompt = transcript.started.prompt_tokens
    completion = sum(each.finish.tokens or len(each.token_ids) for each in transcript.choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": transcript.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": transcript.total("reasoning_tokens")},
    }


def token_text(entry: Logprob) -> str:
    return entry.token.decode(errors="backslashreplace")


def token_id_text(entry: Logprob) -> str:
    return f"token_id:{entry.id}"


def token_logprob(
    entry: Logprob, spell: Callable[[Logprob], str] = token_text
) -> reply_types.TokenLogprob:
    def alone(each: Logprob) -> reply_types.TokenLogprob:
        return {"token": spell(each), "logprob": each.logprob, "bytes": list(each.token)}

    return {**alone(entry), "top_logprobs": list(map(alone, entry.top))}
