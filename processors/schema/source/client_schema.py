"""A client's schema as written: its draft, its validity, its references and its validator."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

import jsonschema_rs

from processors.errors import SchemaCode, SchemaError, shorten, show
from processors.schema.scalars.formats import NEWER_FORMATS, Overlap, overlap
from processors.schema.source import repairs
from processors.schema.source.exact_numbers import dumps, parse_exact
from processors.schema.source.portable_schema import PortableSchema, parsed_patterns
from processors.schema.source.subschemas import NAME_MAPS, slots
from processors.schema.verbatim_keyword import VERBATIM, VerbatimCheck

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
_DATA = frozenset({"const", "enum", "default", "examples", "example", "required"})
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BASE = "https://schema.invalid/root"  # only ever a dictionary key


class Liberty(NamedTuple):
    """A place where we read a schema more generously than its standard does."""

    pointer: str
    reading: str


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
        return dumps(schema)
    except RecursionError:
        raise SchemaError("schema_too_complex", _TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise SchemaError("invalid_schema", f"the schema is not JSON: {error}") from None


class ClientSchema:
    """Construction checks the schema, and raises SchemaError. Nothing is ever fetched.

    Slips are mended in `root` itself, which both the masks and `validator` are made from.
    """

    def __init__(self, text: str, tool: str | None = None) -> None:
        self.tool = tool
        self.verbatim = VerbatimCheck()
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise self.error("invalid_schema", "the schema holds a lone surrogate") from None
        if size > MAX_SCHEMA_BYTES:
            detail = f"the schema has {size} bytes; the limit is {MAX_SCHEMA_BYTES}"
            raise self.error("schema_too_complex", detail)
        try:
            self.root: Schema = json.loads(
                text, parse_float=parse_exact, parse_constant=refuse_constant
            )
        except OverflowError as error:
            raise self.error("invalid_schema", shorten(str(error))) from None
        except ValueError as error:
            raise self.error("invalid_schema", f"the schema is not JSON: {error}") from None
        except RecursionError:
            raise self.error("schema_too_complex", _TOO_DEEP) from None
        if not isinstance(self.root, dict | bool):
            raise self.error("invalid_schema", f"{show(self.root)} is not an object or a boolean")
        if is_deeper_than(self.root, MAX_SCHEMA_DEPTH):
            raise self.error("schema_too_complex", _TOO_DEEP)
        self._pointers: dict[int, str] = {}
        self._single_keywords: dict[tuple[str, str], dict[str, Any]] = {}
        self._bases: dict[int, str] = {}
        self._resources: dict[str, Schema] = {_BASE: self.root}
        self.dynamic_anchors: list[str] = []
        declared = str(self.root.pop("$schema", "")) if isinstance(self.root, dict) else ""
        drafts = [draft for name, draft in _DRAFTS.items() if name in declared]
        self.draft = drafts[0] if drafts else _UNDECLARED[0]
        self._index(self.root, "", _BASE)
        self.liberties: list[Liberty] = []
        self.formats_checked_after: set[int] = set()  # the id() of each schema that has one
        self.subschemas = self._find_subschemas()
        self.asks_verbatim = any(each.get(VERBATIM) is True for each in self.subschemas)
        for schema in self.subschemas:
            self._note(schema, repairs.mend(schema))
            if drafts and self.draft > 4:
                self._note(schema, repairs.mend_for_later_draft(schema, self.draft))
        for schema in self.subschemas:
            for steps, _, parsed in parsed_patterns(schema):
                pointer = self.pointer(schema, *steps)
                self.liberties += [Liberty(pointer, reading) for reading in parsed.liberties]
            self._let_patterns_win(schema)
        self.validator = self._validator(tuple(drafts) or _UNDECLARED)

    def error(self, code: SchemaCode, detail: str, pointer: str = "") -> SchemaError:
        return SchemaError(code, detail, pointer, self.tool)

    def pointer(self, schema: Schema, *steps: str | int) -> str:
        return self._pointers.get(id(schema), "") + "".join(
            f"/{escape(s)}" for s in steps if s != ""
        )

    def only(self, schema: dict[str, Any], keyword: str) -> dict[str, Any]:
        """A schema with just this keyword of `schema`, and the same pointer."""
        place = self.pointer(schema), keyword
        if place not in self._single_keywords:
            single = self._single_keywords[place] = {keyword: schema[keyword]}
            self._pointers[id(single)] = place[0]
        return self._single_keywords[place]

    def resolve(self, schema: dict[str, Any], keyword: str) -> Schema:
        reference = schema[keyword]
        base = self._bases.get(id(schema), _BASE)
        uri, fragment = _join(base, reference)
        if fragment and not fragment.startswith("/"):
            target = self._resources.get(f"{uri}#{fragment}")
        else:
            target = _at(self._resources.get(uri), fragment)
        if target is not None:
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
                self.portable.root, draft=self.draft % 2000, validate_formats=True, offline=True
            )
        except (ValueError, jsonschema_rs.canonical.CanonicalizationError):
            return False
        return bool(canonical.satisfiability() == jsonschema_rs.canonical.Satisfiability.NO)

    def _note(self, schema: Schema, changes: Iterable[tuple[str, str]]) -> None:
        self.liberties += [Liberty(self.pointer(schema, key), reading) for key, reading in changes]

    def _find_subschemas(self) -> list[dict[str, Any]]:
        """What is certainly a schema: under a standard keyword, or the target of a reference."""
        found: dict[int, dict[str, Any]] = {}
        pending: list[Any] = [self.root]
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += self.targets(schema)
                pending += reversed([slot.value for slot in slots(schema)])
        return list(found.values())

    def targets(self, schema: dict[str, Any]) -> list[Schema]:
        targets = []
        for keyword in REFERENCES:
            if isinstance(schema.get(keyword), str):
                with suppress(SchemaError):  # the validator says whether that matters
                    targets.append(self.resolve(schema, keyword))
        return targets

    def _let_patterns_win(self, schema: dict[str, Any]) -> None:
        """Drops a format that has no string in common with the patterns that hold beside it."""
        if "format" not in schema and "allOf" not in schema:
            return
        own = self.conjuncts(schema, follow_references=False)
        formatted = [each for each in own if isinstance(each.get("format"), str)]
        beside = self.conjuncts(schema, follow_references=True) if formatted else []
        patterns = [each["pattern"] for each in beside if isinstance(each.get("pattern"), str)]
        for each in formatted if patterns else ():
            match overlap(each["format"], patterns):
                case Overlap.NONE:
                    reading = f"the pattern wins, as no {each.pop('format')} matches it"
                    self._note(each, [("format", reading)])
                case Overlap.ONLY_IN_THE_STANDARD:
                    self.formats_checked_after.add(id(each))

    def conjuncts(self, schema: dict[str, Any], follow_references: bool) -> list[dict[str, Any]]:
        """The schemas whose keywords all hold wherever `schema` does."""
        found: dict[int, dict[str, Any]] = {}
        pending: list[Any] = [schema]
        while pending:
            each = pending.pop()
            if isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                pending += self.targets(each) if follow_references else []
                if isinstance(each.get("allOf"), list) and not self._is_only_reference(each):
                    pending += each["allOf"]
        return [each for each in found.values() if not self._is_only_reference(each)]

    def _is_only_reference(self, schema: dict[str, Any]) -> bool:
        return self.draft <= 7 and "$ref" in schema

    def _drop_misleading_identifiers(self) -> bool:
        """Bundlers keep each part's `id`, yet point from the root. Returns whether one went."""
        references = {str(each["$ref"]) for each in self.subschemas if "$ref" in each}
        parts = [
            (each, keyword)
            for each in self.subschemas[1:]
            for keyword in ("id", "$id")
            if isinstance(each.get(keyword), str) and not each[keyword].startswith("#")
        ]
        for reference in references:
            if not reference.startswith("#/") or _at(self.root, reference[1:]) is None:
                return False
            if any(_at(part, reference[1:]) is not None for part, _ in parts):
                return False
        for part, keyword in parts:
            del part[keyword]
            self._note(part, [(keyword, "references start at the root, so it is ignored")])
        return bool(parts)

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
        errors: list[Exception] = []
        for draft in drafts:
            if draft == 4:
                for schema in self.subschemas:
                    self._note(schema, repairs.mend_for_draft_4(schema))
            self.portable = PortableSchema(self.root, self.subschemas)
            try:
                validator: jsonschema_rs.Validator = _VALIDATORS[draft](
                    self.portable.root,
                    formats=NEWER_FORMATS,
                    keywords=self.verbatim.keywords if self.asks_verbatim else None,
                    validate_formats=True,
                    offline=True,
                    pattern_options=_REGEX_LIMITS,
                )
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                is_dangling = str(error).startswith("Pointer ") and not errors
                if is_dangling and self._drop_misleading_identifiers():
                    return self._validator(drafts)
                errors.append(error)
                continue
            if draft != self.draft or self.liberties:
                self.draft, self.dynamic_anchors = draft, []
                self._index(self.root, "", _BASE)
            return validator
        self._check_references(self.root)
        if not isinstance(errors[0], jsonschema_rs.ValidationError):
            raise self.error("invalid_schema", shorten(str(errors[0])))
        cause = _innermost(errors[0])
        steps = (self.portable.as_written(str(step)) for step in cause.instance_path)
        path = "".join(f"/{escape(step)}" for step in steps)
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


def _at(target: Any, fragment: str) -> Schema | None:
    """The schema that a JSON pointer leads to, as it is written in a URL's fragment."""
    try:
        for step in unquote(fragment).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target[int(name) if isinstance(target, list) else name]
    except (LookupError, TypeError, ValueError):
        return None
    return target if isinstance(target, dict | bool) else None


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
            if keyword in NAME_MAPS:
                yield from ((f"/{keyword}/{escape(name)}", v) for name, v in value.items())
            elif keyword not in _DATA:
                yield f"/{escape(keyword)}", value
        elif type(value) is list and keyword not in _DATA:
            yield from ((f"/{escape(keyword)}/{index}", v) for index, v in enumerate(value))
