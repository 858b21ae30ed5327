"""The page, its files, and the route that it asks whether a schema is accepted."""

from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from pydantic import Field
from starlette.responses import RedirectResponse, Response

from deployments.ingress.dialects.common.formats import Schema, schema_format
from deployments.ingress.http.request_body import BodyReader
from deployments.ingress.http.request_handler import GenerationService, check_model
from deployments.ingress.offload import offload_if_large
from deployments.protocol.fields import RequestModel

_FILES = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # The browser loads nothing from elsewhere, and lets no script turn text into markup.
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PAGES = {"/playground": _FILES / "index.html"} | {
    f"/playground/static/{file.name}": file
    for suffix in (".css", ".js", ".svg")
    for file in _FILES.glob(f"*{suffix}")
}
_REDIRECTS = {"/": "playground", "/playground/": "../playground"}  # relative, for route prefixes
# They hold nothing of the server's, and a browser cannot send a key when it opens a page.
KEYLESS_PATHS = (*_PAGES, *_REDIRECTS)


class SchemaCheck(RequestModel):
    model: str
    schema_: Schema = Field(alias="schema")


def add_playground(app: FastAPI, backend: GenerationService, reader: BodyReader) -> None:
    for path, file in _PAGES.items():
        app.add_route(path, partial(_file, file.read_bytes(), _MEDIA_TYPES[file.suffix]))
    for path, target in _REDIRECTS.items():
        app.add_route(path, partial(_redirect, target))

    @app.post("/playground/check")
    async def check(request: Request) -> dict[str, Any]:
        asked, _, _, size = await reader.read(request, SchemaCheck)
        check_model(asked.model, backend)
        format = await offload_if_large(size, partial(schema_format, asked.schema_, "schema"))
        compiled = await backend.check_format(asked.model, format)
        return {"checked_after": compiled.checked_after}


async def _file(content: bytes, media_type: str, request: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=media_type)


async def _redirect(target: str, request: Request) -> Response:
    return RedirectResponse(target)
