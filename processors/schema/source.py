"""A client's schema as written: its draft, its validity, its references and its validator."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

import jsonschema_rs

from processors.errors import SchemaCode, SchemaError, shorten, show
from processors.schema.formats import NEWER_FORMATS

Schema = dict[str, Any] | bool

MAX_SCHEMA_BYTES = 4 << 20
MAX_SCHEMA_DEPTH = 128  # levels of JSON nesting

_TOO_DEEP = f"the schema is nested more than {MAX_SCHEMA_DEPTH} levels deep"
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
_UNDECLARED = (2020, 2019, 4)  # tried in turn: tuple `items` needs 2019-09, OpenAPI 3.0 needs 4
_VALIDATORS = {
    4: jsonschema_rs.Draft4Validator,
    6: jsonschema_rs.Draft6Validator,
    7: jsonschema_rs.Draft7Validator,
    2019: jsonschema_rs.Draft201909Validator,
    2020: jsonschema_rs.Draft202012Validator,
}
_REGEX_LIMITS = jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000, size_limit=64 << 20)
_NAME_MAPS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
_DATA = frozenset({"const", "enum", "default", "examples", "example", "required"})
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BASE = "https://schema.invalid/root"  # only ever a dictionary key


def escape(name: object) -> str:
    return str(name).replace("~", "~0").replace("/", "~1")


def refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


def is_deeper_than(value: Any, limit: int) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        if not level:
            break
        values = (v for item in level for v in (item.values() if type(item) is dict else item))
        level = [value for value in values if type(value) in (dict, list)]
    return bool(level)


def serialise(schema: Any) -> str:
    """The text that stands for a schema in caches and messages. Key order is kept."""
    try:
        return json.dumps(schema, ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise SchemaError("schema_too_complex", _TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise SchemaError("invalid_schema", f"the schema is not JSON: {error}") from None


class Source:
    """Construction checks the schema, and raises SchemaError. Nothing is ever fetched."""

    def __init__(self, text: str, tool: str | None = None) -> None:
        self.tool = tool
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise self.error("invalid_schema", "the schema holds a lone surrogate") from None
        if size > MAX_SCHEMA_BYTES:
            detail = f"the schema has {size} bytes; the limit is {MAX_SCHEMA_BYTES}"
            raise self.error("schema_too_complex", detail)
        try:
            self.root: Schema = json.loads(text, parse_constant=refuse_constant)
        except ValueError as error:
            raise self.error("invalid_schema", f"the schema is not JSON: {error}") from None
        except RecursionError:
            raise self.error("schema_too_complex", _TOO_DEEP) from None
        if not isinstance(self.root, dict | bool):
            raise self.error("invalid_schema", f"{show(self.root)} is not an object or a boolean")
        if is_deeper_than(self.root, MAX_SCHEMA_DEPTH):
            raise self.error("schema_too_complex", _TOO_DEEP)
        self._pointers: dict[int, str] = {}
        self._bases: dict[int, str] = {}
        self._resources: dict[str, Schema] = {_BASE: self.root}
        self.dynamic_anchors: list[str] = []
        declared = str(self.root.pop("$schema", "")) if isinstance(self.root, dict) else ""
        drafts = [draft for name, draft in _DRAFTS.items() if name in declared]
        self.draft = drafts[0] if drafts else _UNDECLARED[0]
        self._index(self.root, "", _BASE)
        self.validator = self._validator(tuple(drafts) or _UNDECLARED)

    def error(self, code: SchemaCode, detail: str, pointer: str = "") -> SchemaError:
        return SchemaError(code, detail, pointer, self.tool)

    def pointer(self, schema: Schema, *steps: str | int) -> str:
        return self._pointers.get(id(schema), "") + "".join(
            f"/{escape(s)}" for s in steps if s != ""
        )

    def resolve(self, schema: dict[str, Any], keyword: str) -> Schema:
        reference = schema[keyword]
        base = self._bases.get(id(schema), _BASE)
        uri, fragment = _join(base, reference)
        target: Any
        try:
            if fragment and not fragment.startswith("/"):
                return self._resources[f"{uri}#{fragment}"]
            target = self._resources[uri]
            for step in unquote(fragment).split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target[int(name) if isinstance(target, list) else name]
        except (LookupError, TypeError, ValueError):
            target = None
        if isinstance(target, dict | bool):
            return target
        outside = "is outside this schema, and URLs and files are never followed"
        detail = "leads to no schema" if uri in self._resources else outside
        raise self.error(
            "invalid_schema", f"{show(reference)} {detail}", self.pointer(schema, keyword)
        )

    @cached_property
    def proven_empty(self) -> bool:
        """Whether jsonschema-rs's canonical form shows that nothing satisfies the schema."""
        try:
            canonical = jsonschema_rs.canonicalize(
                self.root, draft=self.draft % 2000, validate_formats=True, offline=True
            )
        except (ValueError, jsonschema_rs.canonical.CanonicalizationError):
            return False
        return bool(canonical.satisfiability() == jsonschema_rs.canonical.Satisfiability.NO)

    def _index(self, schema: Any, pointer: str, base: str) -> None:
        """Record pointers and identifiers, and apply the one rewrite: OpenAPI's `nullable`."""
        if not isinstance(schema, dict):
            return
        identifier = schema.get("id" if self.draft == 4 else "$id")
        if isinstance(identifier, str) and (self.draft > 7 or "$ref" not in schema):
            base, anchor = _join(base, identifier)
            self._resources.setdefault(f"{base}#{anchor}" if anchor else base, schema)
            self._resources.setdefault(base, schema)
        for keyword in ("$anchor", "$dynamicAnchor", "$recursiveAnchor"):
            if keyword in schema:
                self._resources[f"{base}#{schema[keyword]}"] = schema
                if keyword != "$anchor":
                    self.dynamic_anchors.append(str(schema[keyword]))
        self._pointers[id(schema)], self._bases[id(schema)] = pointer, base
        if schema.get("nullable") is True and isinstance(kinds := schema.get("type"), str | list):
            kinds = [kinds] if isinstance(kinds, str) else kinds
            schema["type"] = kinds if "null" in kinds else [*kinds, "null"]
        for path, child in _children(schema):
            self._index(child, pointer + path, base)

    def _validator(self, drafts: tuple[int, ...]) -> jsonschema_rs.Validator:
        """Building a validator checks the schema against its draft's metaschema."""
        errors = []
        for draft in drafts:
            try:
                validator: jsonschema_rs.Validator = _VALIDATORS[draft](
                    self.root,
                    formats=NEWER_FORMATS,
                    validate_formats=True,
                    offline=True,
                    pattern_options=_REGEX_LIMITS,
                )
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                errors.append(error)
                continue
            if draft != self.draft:
                self.draft = draft
                self._index(self.root, "", _BASE)
            return validator
        self._check_references(self.root)
        if not isinstance(errors[0], jsonschema_rs.ValidationError):
            raise self.error("invalid_schema", shorten(str(errors[0])))
        cause = _innermost(errors[0])
        path = "".join(f"/{escape(step)}" for step in cause.instance_path)
        raise self.error("invalid_schema", shorten(cause.message), path)

    def _check_references(self, schema: Any) -> None:
        if isinstance(schema, dict):
            if isinstance(schema.get("$ref"), str):
                self.resolve(schema, "$ref")
            for _, child in _children(schema):
                self._check_references(child)


def _innermost(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Metaschemas are full of `anyOf`. The branch that got furthest knows what is wrong."""
    causes = [_innermost(each) for branch in getattr(error.kind, "context", ()) for each in branch]
    return max(causes, key=lambda cause: len(cause.instance_path), default=error)


def _join(base: str, reference: str) -> tuple[str, str]:
    if reference.startswith("#"):
        return base, reference[1:]
    try:
        uri, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return reference, ""
    return uri, fragment


def _children(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Whatever may be a subschema. Unknown keywords count, as a `$ref` can point into them."""
    for keyword, value in schema.items():
        if type(value) is dict:
            if keyword in _NAME_MAPS:
                yield from ((f"/{keyword}/{escape(name)}", v) for name, v in value.items())
            elif keyword not in _DATA:
                yield f"/{escape(keyword)}", value
        elif type(value) is list and keyword not in _DATA:
            yield from ((f"/{escape(keyword)}/{index}", v) for index, v in enumerate(value))
