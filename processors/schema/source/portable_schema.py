"""A schema's copy for jsonschema-rs, whose patterns mean there what they mean to the masks."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from processors.regex.portable import portable
from processors.regex.syntax import Parsed, UnsupportedPatternError, parse

Keywords = dict[str, Any]


def parsed_patterns(schema: Keywords) -> Iterator[tuple[tuple[str, ...], str, Parsed]]:
    """Each with the steps to it. One that we cannot read is left for jsonschema-rs to judge."""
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
    def __init__(self, root: Keywords | bool, subschemas: list[Keywords]) -> None:
        self._subschemas = set(map(id, subschemas))
        self._rewritten: dict[str, str] = {}
        self._written: dict[str, str] = {}
        patterns = {text: parsed for s in subschemas for _, text, parsed in parsed_patterns(s)}
        for pattern, parsed in patterns.items():
            if not parsed.is_portable:
                text = portable(parsed)
                while text in patterns or text in self._written:  # as keys, they must differ
                    text = f"(?:{text})"
                self._rewritten[pattern], self._written[text] = text, pattern
        self.root: Keywords | bool = self._copy(root) if self._rewritten else root

    def as_written(self, pattern: str) -> str:
        return self._written.get(pattern, pattern)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._copy(each) for each in value]
        if not isinstance(value, dict):
            return value
        copy = {key: self._copy(each) for key, each in value.items()}
        if id(value) in self._subschemas:
            if isinstance(pattern := copy.get("pattern"), str):
                copy["pattern"] = self._rewritten.get(pattern, pattern)
            if isinstance(rules := copy.get("patternProperties"), dict):
                copy["patternProperties"] = {self._rewritten.get(p, p): rules[p] for p in rules}
            if isinstance(reference := copy.get("$ref"), str):
                copy["$ref"] = self._redirected(reference)
        return copy

    def _redirected(self, reference: str) -> str:
        """A reference may lead through a pattern, as a key of `patternProperties`."""
        steps = reference.split("/")
        for index in range(1, len(steps)):
            name = unquote(steps[index]).replace("~1", "/").replace("~0", "~")
            if steps[index - 1] == "patternProperties" and name in self._rewritten:
                steps[index] = quote(self._rewritten[name].replace("~", "~0").replace("/", "~1"))
        return "/".join(steps)
