"""`POST /v1/messages/count_tokens`."""

import asyncio

from fastapi import FastAPI, Request

from deployments.ingress.api import body
from deployments.ingress.api.anthropic.request import CountTokensRequest
from deployments.ingress.api.anthropic.shapes import TokenCount
from deployments.ingress.api.exchange import Backend, check_model
from deployments.protocol.requests import Task


def add_counting(app: FastAPI, backend: Backend, max_body_bytes: int) -> None:
    @app.post("/v1/messages/count_tokens")
    async def count_tokens(request: Request) -> TokenCount:
        task = await asyncio.to_thread(_task, await body.read(request.stream(), max_body_bytes))
        check_model(task.model, backend)
        return {"input_tokens": len((await backend.tokenize(task)).ids)}


def _task(data: bytearray) -> Task:
    request, sent_as = body.parse(data, CountTokensRequest)
    return request.task(sent_as)
