"""Generates docs/fields.md and docs/configuration.md from the pydantic models."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deployments.config import Settings
from deployments.ingress.dialects.registry import DIALECTS
from deployments.ingress.http.openapi import components

Schema = dict[str, Any]

_NOTICE = "<!-- Made from the code by `make docs`. -->"
_BOUND_PHRASES = {
    "minimum": "from {}",
    "exclusiveMinimum": "above {}",
    "maximum": "to {}",
    "minLength": "at least {} character",
    "maxLength": "at most {} characters",
    "minItems": "not empty",
    "maxItems": "at most {} items",
    "maxProperties": "at most {} keys",
    "pattern": "`{}`",
}
_INT32_MAX = 2**31 - 1  # as a bound, it tells a reader nothing


def _type_cell(schema: Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(_type_cell(each) for each in branches if each.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    kind = (
        f"array of {_type_cell(schema['items'])}"
        if "items" in schema
        else schema.get("type", "any")
    )
    limits = [
        text.format(schema[key])
        for key, text in _BOUND_PHRASES.items()
        if key in schema and schema[key] != _INT32_MAX
    ]
    return f"{kind} ({', '.join(limits).replace(', to', ' to')})" if limits else kind


def _default_cell(field: Schema) -> str:
    default = field.get("default")
    if default in (None, "") or isinstance(default, dict):
        return ""
    return f"`{json.dumps(default)}`"


def _row_order(schema: Schema, key: str, field: Schema) -> tuple[bool, ...]:
    """Required fields come first, and those that do nothing last."""
    meaning = field.get("description", "")
    is_optional = key not in schema.get("required", ())
    return is_optional, meaning.startswith("Refused"), meaning.startswith("Accepted.")


def _table(name: str, schema: Schema) -> Iterator[str]:
    yield from (f"## {name}", "")
    if "description" in schema:
        yield from (schema["description"], "")
    yield from ("| name | type | default | meaning |", "|---|---|---|---|")
    for key, field in sorted(
        schema["properties"].items(), key=lambda row: _row_order(schema, *row)
    ):
        names = field.get("x-aliases", [key])
        if key == names[0]:
            cells = [
                ", then ".join(f"`{each}`" for each in names),
                _type_cell(field),
                "required" if key in schema.get("required", ()) else _default_cell(field),
                " ".join(field.get("description", "").split()),
            ]
            yield f"| {' | '.join(cells)} |"
    yield ""


def _page(title: str, introduction: str, roots: list[str], schemas: dict[str, Schema]) -> str:
    """Has a table for each root, and for each schema that a table refers to, in that order."""
    names = list(roots)
    for name in names:  # The list grows as references are found.
        text = json.dumps(schemas[name])
        found = sorted((text.find(f'/{other}"'), other) for other in schemas if other not in names)
        names += [other for offset, other in found if offset >= 0]
    tables = (line for name in names for line in _table(name, schemas[name]))
    return "\n".join([f"# {title}", "", _NOTICE, "", introduction, "", *tables])


def pages() -> dict[str, str]:
    requests = [dialect.request.__name__ for dialect in DIALECTS]
    routes = "\n".join(
        f"- `POST {d.path}` takes [{name}](#{name.lower()})."
        for d, name in zip(DIALECTS, requests, strict=True)
    )
    rules = (
        "`null` means absent, and unknown fields are refused. Where a field has several names,\n"
        "the first that is sent wins. [The API](api.md) describes replies and errors."
    )
    settings = Settings.model_json_schema()
    introduction = (
        "These are the `args` of the application in a Serve config, such as\n"
        "[serve_config.yaml](../serve_config.yaml). A wrong key fails at start, and is named."
    )
    return {
        "fields.md": _page("Request fields", f"{routes}\n\n{rules}", requests, components()),
        "configuration.md": _page(
            "Configuration", introduction, ["Settings"], settings["$defs"] | {"Settings": settings}
        ),
    }


if __name__ == "__main__":
    for file_name, page in pages().items():
        (Path(sys.argv[1]) / file_name).write_text(page)
