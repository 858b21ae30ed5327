"""`POST /v1/messages/count_tokens` and `POST /v1/responses/input_tokens`."""

from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from starlette.types import Scope

from deployments.ingress.dialects.anthropic.reply_types import TokenCount
from deployments.ingress.dialects.anthropic.request import CountTokensRequest
from deployments.ingress.dialects.common.conversation import ConversationFields
from deployments.ingress.dialects.common.reply_types import InputTokens
from deployments.ingress.dialects.responses.request import InputTokensRequest
from deployments.ingress.http.request_body import BodyReader, ignored_header
from deployments.ingress.http.request_handler import GenerationService, chosen_model
from deployments.ingress.offload import offload_if_large
from deployments.ingress.stored_responses.client import ResponseStoreClient


def add_counting(
    app: FastAPI,
    service: GenerationService,
    reader: BodyReader,
    store: Callable[[Scope], ResponseStoreClient],
) -> None:
    async def count(http: Request, reply: Response, model: type[ConversationFields]) -> int:
        request, sent_as, ignored, size = await reader.read(http, model)
        request.model = chosen_model(request.model, service)
        size += await request.recall(store(http.scope))
        task = await offload_if_large(size, lambda: request.task(sent_as))
        reply.headers.update(ignored_header(ignored + request.unused()))
        return len((await service.tokenize(task)).ids)

    @app.post("/v1/messages/count_tokens")
    async def count_tokens(http: Request, reply: Response) -> TokenCount:
        return {"input_tokens": await count(http, reply, CountTokensRequest)}

    @app.post("/v1/responses/input_tokens")
    async def input_tokens(http: Request, reply: Response) -> InputTokens:
        tokens = await count(http, reply, InputTokensRequest)
        return {"object": "response.input_tokens", "input_tokens": tokens}
