"""The playground's routes: the page, its static files, and the check of the schema being typed."""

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
from deployments.ingress.playground.lint import Linter
from deployments.protocol.fields import RequestModel

_STATIC_FOLDER = Path(__file__).parent / "static"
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
_FILES_BY_PATH = {"/playground": _STATIC_FOLDER / "index.html"} | {
    f"/playground/static/{file.name}": file
    for suffix in (".css", ".js", ".svg")
    for file in _STATIC_FOLDER.glob(f"*{suffix}")
}
_REDIRECTS = {"/": "playground", "/playground/": "../playground"}  # relative, for route prefixes
# A browser cannot send a key when it opens a page, and these paths reveal nothing about the server.
KEYLESS_PATHS = (*_FILES_BY_PATH, *_REDIRECTS)


class SchemaCheckRequest(RequestModel):
    model: str
    schema_: Schema = Field(alias="schema")


def add_playground(app: FastAPI, backend: GenerationService, reader: BodyReader) -> None:
    for path, file in _FILES_BY_PATH.items():
        app.add_route(path, partial(_file, file.read_bytes(), _MEDIA_TYPES[file.suffix]))
    for path, target in _REDIRECTS.items():
        app.add_route(path, partial(_redirect, target))
    linter = Linter()
    app.router.on_shutdown.append(linter.close)

    @app.post("/playground/check")
    async def check(request: Request) -> dict[str, Any]:
        body, _, _, size = await reader.read(request, SchemaCheckRequest)
        check_model(body.model, backend)
        format = await offload_if_large(size, partial(schema_format, body.schema_, "schema"))
        compiled = await backend.check_format(body.model, format)
        warnings = [warning._asdict() for warning in await linter.lint(format.text)]
        return {"checked_after": compiled.checked_after, "warnings": warnings}


async def _file(content: bytes, media_type: str, request: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=media_type)


async def _redirect(target: str, request: Request) -> Response:
    return RedirectResponse(target)
