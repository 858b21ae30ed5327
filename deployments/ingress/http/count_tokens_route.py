"""`POST /v1/messages/count_tokens`."""

from fastapi import FastAPI, Request, Response

from deployments.ingress.dialects.anthropic.reply_types import TokenCount
from deployments.ingress.dialects.anthropic.request import CountTokensRequest
from deployments.ingress.http.request_body import BodyReader, ignored_header
from deployments.ingress.http.request_handler import GenerationService, chosen_model
from deployments.ingress.offload import offload_if_large


def add_counting(app: FastAPI, service: GenerationService, reader: BodyReader) -> None:
    @app.post("/v1/messages/count_tokens")
    async def count_tokens(http: Request, reply: Response) -> TokenCount:
        request, sent_as, ignored, size = await reader.read(http, CountTokensRequest)
        request.model = chosen_model(request.model, service)
        task = await offload_if_large(size, lambda: request.task(sent_as))
        reply.headers.update(ignored_header(ignored))
        return {"input_tokens": len((await service.tokenize(task)).ids)}
