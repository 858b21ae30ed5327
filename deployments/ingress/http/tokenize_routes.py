"""vLLM's `POST /tokenize` and `POST /detokenize`."""

from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Request
from pydantic import Field
from starlette.responses import JSONResponse

from deployments.ingress.dialects.chat.request import ChatRequest, Message
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.conversation import MAX_MESSAGES
from deployments.ingress.dialects.common.request import Count
from deployments.ingress.http.request_body import BodyReader, ignored_header
from deployments.ingress.http.request_handler import GenerationService, chosen_model
from deployments.ingress.offload import offload_if_large
from deployments.protocol.fields import Items, RequestModel, refuse, require
from deployments.protocol.requests import ValidatedRequest

_TOKEN_BYTES = 6  # the rough size of one token id in a reply


class TokenizeRequest(ChatRequest):
    """A whole chat request, whose tools and schema count too, or a raw `prompt`."""

    messages: Annotated[Items[Message], Field(max_length=MAX_MESSAGES)] = Field([])
    """The conversation so far."""
    prompt: str | None = None
    """Text, in place of `messages`."""
    return_token_strs: bool = False
    """Add the tokenizer's name for each token."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if not data.get("messages"):
            require(data, "prompt")
        elif "prompt" in data:
            refuse("invalid_value", "send it or 'messages', and not both", "prompt")

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        if self.prompt is None:
            return super().task(sent_as)
        return self._task(self._generation([self.prompt], None, sent_as), None, ())


class DetokenizeRequest(RequestModel):
    model: str = ""
    """A name from `/v1/models`. By default the first."""
    tokens: Items[Count]
    """Token ids."""


def add_tokenizing(app: FastAPI, service: GenerationService, reader: BodyReader) -> None:
    @app.post("/tokenize")
    async def tokenize(http: Request) -> JSONResponse:
        request, sent_as, ignored, size = await reader.read(http, TokenizeRequest)
        request.model = chosen_model(request.model, service)
        task = await offload_if_large(size, lambda: request.task(sent_as))
        prompt = await service.tokenize(task, request.return_token_strs)
        reply: reply_types.Tokens = {
            "count": len(prompt.ids),
            "max_model_len": prompt.max_model_len,
            "tokens": prompt.ids,
            "token_strs": prompt.names,
        }
        encode = partial(JSONResponse, reply, headers=ignored_header(ignored))
        return await offload_if_large(_TOKEN_BYTES * len(prompt.ids), encode)

    @app.post("/detokenize")
    async def detokenize(http: Request) -> JSONResponse:
        request, _, ignored, _ = await reader.read(http, DetokenizeRequest)
        text = await service.detokenize(chosen_model(request.model, service), request.tokens)
        reply: reply_types.Detokenized = {"prompt": text}
        return JSONResponse(reply, headers=ignored_header(ignored))
