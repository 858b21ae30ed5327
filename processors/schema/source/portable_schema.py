"""A schema's copy for jsonschema-rs, whose patterns mean there what they mean to the masks."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from processors.regex.errors import UnsupportedPatternError
from processors.regex.portable import portable
from processors.regex.syntax import ParsedPattern, parse
from processors.schema.source.pointers import escape_step, unescape_step
from processors.schema.source.subschemas import Schema, SchemaObject


def parsed_patterns(schema: SchemaObject) -> Iterator[tuple[tuple[str, ...], str, ParsedPattern]]:
    """Yields each of a schema's own patterns: the steps to it, its text and its parse.

    A pattern that we cannot parse is skipped, and left for jsonschema-rs to judge.
    """
    found: list[tuple[tuple[str, ...], str]] = []
    if isinstance(schema.get("pattern"), str):
        found.append((("pattern",), schema["pattern"]))
    if isinstance(schema.get("patternProperties"), dict):
        found += [(("patternProperties", each), each) for each in schema["patternProperties"]]
    for steps, pattern in found:
        try:
            yield steps, pattern, parse(pattern)
        except UnsupportedPatternError:
            continue


class PortableSchema:
    def __init__(self, root: Schema, subschemas: list[SchemaObject]) -> None:
        self._subschema_ids = set(map(id, subschemas))
        self._rewritten: dict[str, str] = {}
        self._originals: dict[str, str] = {}
        patterns = {text: parsed for s in subschemas for _, text, parsed in parsed_patterns(s)}
        for pattern, parsed in patterns.items():
            if not parsed.is_portable:
                text = portable(parsed)
                while text in patterns or text in self._originals:  # As keys, they must differ.
                    text = f"(?:{text})"
                self._rewritten[pattern], self._originals[text] = text, pattern
        self.root: Schema = self._copy(root) if self._rewritten else root

    def as_written(self, pattern: str) -> str:
        """Returns the client's own text for a pattern of the copy."""
        return self._originals.get(pattern, pattern)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._copy(each) for each in value]
        if not isinstance(value, dict):
            return value
        copy = {key: self._copy(each) for key, each in value.items()}
        if id(value) in self._subschema_ids:
            if isinstance(pattern := copy.get("pattern"), str):
                copy["pattern"] = self._rewritten.get(pattern, pattern)
            if isinstance(rules := copy.get("patternProperties"), dict):
                copy["patternProperties"] = {self._rewritten.get(p, p): rules[p] for p in rules}
            if isinstance(reference := copy.get("$ref"), str):
                copy["$ref"] = self._redirected(reference)
        return copy

    def _redirected(self, reference: str) -> str:
        """Rewrites a reference that leads through a rewritten key of `patternProperties`."""
        steps = reference.split("/")
        for index in range(1, len(steps)):
            name = unescape_step(unquote(steps[index]))
            if steps[index - 1] == "patternProperties" and name in self._rewritten:
                steps[index] = quote(escape_step(self._rewritten[name]))
        return "/".join(steps)
