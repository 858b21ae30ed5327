"""`GET /v1/models`, in OpenAI's shape or in Anthropic's."""

import asyncio
from datetime import UTC, datetime

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse

from deployments.ingress.dialects.anthropic.errors import is_anthropic_request
from deployments.ingress.dialects.anthropic.reply_types import ModelInfo, ModelPage
from deployments.ingress.dialects.common.reply_types import Model, ModelList
from deployments.ingress.http.authentication import route_path
from deployments.ingress.http.request_handler import GenerationService, check_model


def add_model_routes(app: FastAPI, service: GenerationService) -> None:
    created = int(datetime.now(UTC).timestamp())

    async def describe(name: str) -> Model:
        card = await service.card(name)
        return {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "strictserve",
            "parent": card.base,
            "max_model_len": card.max_model_len,
        }

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str, request: Request) -> JSONResponse:
        check_model(name, service)
        model = await describe(name)
        return JSONResponse(_for_anthropic(model) if _is_anthropics(request) else model)

    @app.get("/v1/models")
    async def all_models(request: Request) -> JSONResponse:
        models = await asyncio.gather(*map(describe, service.models))
        if not _is_anthropics(request):
            return JSONResponse(ModelList(object="list", data=models))
        data = list(map(_for_anthropic, models))
        first, last = models[0]["id"], models[-1]["id"]
        return JSONResponse(ModelPage(data=data, has_more=False, first_id=first, last_id=last))


def _is_anthropics(request: Request) -> bool:
    return is_anthropic_request(route_path(request.scope), request.headers)


def _for_anthropic(model: Model) -> ModelInfo:
    return {
        "type": "model",
        "id": model["id"],
        "display_name": model["id"],
        "created_at": datetime.fromtimestamp(model["created"], UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": model["max_model_len"],
    }
