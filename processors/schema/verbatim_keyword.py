"""`x-verbatim`: a string or a number that must come from the request's own text."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from processors.errors import show
from processors.regex.terms import RegexTerm
from processors.schema.text_numbers import number_boundaries, numbers_in

VERBATIM = "x-verbatim"


class CopyRule(NamedTuple):
    """What a copied string must satisfy, apart from being in the request's text."""

    pattern: RegexTerm  # over its JSON text
    shortest: int  # in code points
    longest: float


class VerbatimNode(NamedTuple):
    """What `x-verbatim` demands of one node of the graph."""

    rules: tuple[CopyRule, ...]  # for its strings: one for each branch of a union
    numbers: RegexTerm  # the node's numbers that must be in the text
    others: RegexTerm  # its scalars that need not be in the text, such as null
    tool: str | None
    pointer: str  # to the keyword, in the schema of that tool or of the reply


class RequestTexts:
    """Says whether a value is in one request's texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    @cached_property
    def _boundaries(self) -> list[bytearray]:
        return list(map(number_boundaries, self._texts))

    @cached_property
    def _numbers(self) -> set[Decimal | float]:
        """Each number is here as a float too, because jsonschema-rs passes fractions as floats."""
        exact = {number for text in self._texts for number in numbers_in(text)}
        return exact | set(map(float, exact))

    def missing(self, value: Any) -> Iterator[Any]:
        """Yields the strings and numbers in `value`, at any depth, that the texts lack."""
        if isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                yield from self.missing(member)
        elif isinstance(value, str):
            if value and not self._has_substring(value):
                yield value
        elif value is not None and not isinstance(value, bool) and value not in self._numbers:
            yield value

    def _has_substring(self, wanted: str) -> bool:
        """Returns whether a text has `wanted` at a place where it cuts no number in two."""
        for text, is_boundary in zip(self._texts, self._boundaries, strict=True):
            start = -1
            while (start := text.find(wanted, start + 1)) >= 0:
                if is_boundary[start] and is_boundary[start + len(wanted)]:
                    return True
        return False


class VerbatimCheck:
    """Implements the keyword for jsonschema-rs. Validators are cached, so each use sets `texts`."""

    def __init__(self) -> None:
        self.texts: RequestTexts | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        check = self

        class Keyword:
            def __init__(self, _schema: Any, value: Any, _path: Any) -> None:
                self._is_on = value is True

            def validate(self, instance: Any) -> None:
                if not self._is_on or check.texts is None:
                    return
                for value in check.texts.missing(instance):
                    raise ValueError(f"{show(value)} is not in the request's text")

        return {VERBATIM: Keyword}
