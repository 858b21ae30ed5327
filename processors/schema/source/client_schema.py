"""Reads a client's schema: picks its draft, repairs it, checks it and builds its validator."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import jsonschema_rs

from processors.errors import SchemaCode, SchemaError
from processors.schema.scalars.formats import Overlap, overlap
from processors.schema.source import repairs
from processors.schema.source.clashes import explain_clashes
from processors.schema.source.metaschema import build_validator, explain_refusal
from processors.schema.source.pointers import schema_at
from processors.schema.source.portable_schema import PortableSchema, parsed_patterns
from processors.schema.source.references import SchemaIndex, possible_subschemas
from processors.schema.source.schema_text import (
    parse_schema,
)
from processors.schema.source.subschemas import Schema, SchemaObject
from processors.schema.verbatim_keyword import VERBATIM, VerbatimCheck

_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
# These are tried in turn if there is no `$schema`. A list for `items` needs 2019-09, and
# OpenAPI 3.0 needs draft 4.
_DEFAULT_DRAFTS = (2020, 2019, 4)


class Liberty(NamedTuple):
    """A place where we read a schema more generously than its standard does."""

    pointer: str
    reading: str


class ClientSchema(SchemaIndex):
    """A valid schema. The constructor raises SchemaError for any other, and never fetches a URL.

    Repairs change `root` itself, from which both the masks and `validator` are made.
    """

    def __init__(self, text: str, tool: str | None = None) -> None:
        root = parse_schema(text, tool)
        dialect = str(root.pop("$schema", "")) if isinstance(root, dict) else ""
        declared_drafts = tuple(draft for name, draft in _DRAFTS.items() if name in dialect)
        drafts = declared_drafts or _DEFAULT_DRAFTS
        for schema in possible_subschemas(root):
            repairs.apply_nullable(schema)
        super().__init__(root, drafts[0], tool)
        self.subschemas = self.find_subschemas()
        self.liberties: list[Liberty] = []
        # The id() of each subschema whose `format` is left to the final check.
        self.formats_checked_after: set[int] = set()
        self.verbatim = VerbatimCheck()
        self.asks_verbatim = any(each.get(VERBATIM) is True for each in self.subschemas)
        self._repair(is_draft_declared=bool(declared_drafts))
        self.validator = self._first_validator(drafts)

    def error(self, code: SchemaCode, detail: str, pointer: str = "") -> SchemaError:
        """Makes an error about this schema. An unsatisfiable one gets the rules that clash."""
        if code == "unsatisfiable_schema" and (clashes := explain_clashes(self, pointer)):
            detail = f"{detail}: {clashes}"
        return SchemaError(code, detail, pointer, self.tool)

    @cached_property
    def proven_empty(self) -> bool:
        """Whether jsonschema-rs's canonical form shows that nothing satisfies the schema."""
        draft = self.draft % 2000  # jsonschema-rs numbers the dated drafts 19 and 20.
        try:
            canonical = jsonschema_rs.canonicalize(
                self.portable.root, draft=draft, validate_formats=True, offline=True
            )
        except (ValueError, jsonschema_rs.canonical.CanonicalizationError):
            return False
        return bool(canonical.satisfiability() == jsonschema_rs.canonical.Satisfiability.NO)

    def _repair(self, is_draft_declared: bool) -> None:
        for schema in self.subschemas:
            self._note_liberties(schema, repairs.repair(schema))
            if is_draft_declared and self.draft > 4:
                self._note_liberties(schema, repairs.repair_for_later_draft(schema, self.draft))
        for schema, reading in repairs.repair_required_flags(self, self.subschemas):
            self._note_liberties(schema, [("required", reading)])
        for schema in self.subschemas:
            for steps, _, parsed in parsed_patterns(schema):
                pointer = self.pointer(schema, *steps)
                self.liberties += [Liberty(pointer, reading) for reading in parsed.liberties]
            self._drop_contradicted_formats(schema)

    def _note_liberties(self, schema: Schema, changes: Iterable[tuple[str, str]]) -> None:
        self.liberties += [Liberty(self.pointer(schema, key), reading) for key, reading in changes]

    def _drop_contradicted_formats(self, schema: SchemaObject) -> None:
        """Drops a format that has no string in common with the patterns that hold beside it.

        A format behind a reference is kept, because other places may share it.
        """
        if "format" not in schema and "allOf" not in schema:
            return
        own = self.conjuncts(schema, follow_references=False)
        formatted = [each for each in own if isinstance(each.get("format"), str)]
        if not formatted:
            return
        beside = self.conjuncts(schema, follow_references=True)
        patterns = [each["pattern"] for each in beside if isinstance(each.get("pattern"), str)]
        if not patterns:
            return
        for each in formatted:
            match overlap(each["format"], patterns):
                case Overlap.NONE:
                    name = each.pop("format")
                    reading = f"the pattern wins, as no {name} matches it"
                    self._note_liberties(each, [("format", reading)])
                case Overlap.ONLY_IN_THE_STANDARD:
                    self.formats_checked_after.add(id(each))

    def _drop_bundled_identifiers(self) -> bool:
        """Drops each part's `id` if all references start at the root, as some bundlers write them.

        Returns whether any was dropped.
        """
        references = {str(each["$ref"]) for each in self.subschemas if "$ref" in each}
        parts = [
            (each, keyword)
            for each in self.subschemas[1:]
            for keyword in ("id", "$id")
            if isinstance(each.get(keyword), str) and not each[keyword].startswith("#")
        ]
        for reference in references:
            pointer = unquote(reference[1:])
            if not reference.startswith("#/") or schema_at(self.root, pointer) is None:
                return False
            if any(schema_at(part, pointer) is not None for part, _ in parts):
                return False
        for part, keyword in parts:
            del part[keyword]
            reading = "references start at the root, so it is ignored"
            self._note_liberties(part, [(keyword, reading)])
        return bool(parts)

    def _first_validator(self, drafts: tuple[int, ...]) -> jsonschema_rs.Validator:
        """Adopts the first of `drafts` in which the schema is valid, and returns its validator."""
        custom_keywords = self.verbatim.keywords if self.asks_verbatim else None
        errors: list[Exception] = []
        for draft in drafts:
            if draft == 4:
                for schema in self.subschemas:
                    self._note_liberties(schema, repairs.repair_for_draft_4(schema))
            self.portable = PortableSchema(self.root, self.subschemas)
            try:
                validator = build_validator(self.portable, draft, custom_keywords)
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                is_dangling = str(error).startswith("Pointer ") and not errors
                if is_dangling and self._drop_bundled_identifiers():
                    return self._first_validator(drafts)
                errors.append(error)
                continue
            if draft != self.draft or self.liberties:
                self.reindex(draft)
            return validator
        # Our own error for a broken reference has its pointer, which jsonschema-rs's lacks.
        for schema in possible_subschemas(self.root):
            if isinstance(schema.get("$ref"), str):
                self.resolve(schema, "$ref")
        detail, pointer = explain_refusal(errors[0], self.portable)
        raise self.error("invalid_schema", detail, pointer)
