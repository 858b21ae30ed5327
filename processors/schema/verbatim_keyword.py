"""`x-verbatim`: a string or a number that must come from the request's own text."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from processors.errors import show
from processors.regex.terms import RegexTerm
from processors.schema.text_numbers import boundaries, numbers_in

VERBATIM = "x-verbatim"


class CopyRule(NamedTuple):
    """What a piece must meet besides."""

    pattern: RegexTerm  # over its JSON text
    shortest: int
    longest: float


class VerbatimNode(NamedTuple):
    rules: tuple[CopyRule, ...]  # for its strings: one for each branch of a union
    numbers: RegexTerm  # the node's numbers that must be in the text
    others: RegexTerm  # its scalars that need not be, such as null
    tool: str | None
    pointer: str


class RequestTexts:
    """Says whether a value is in one request's texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    @cached_property
    def _boundaries(self) -> list[bytearray]:
        return list(map(boundaries, self._texts))

    @cached_property
    def _numbers(self) -> set[Decimal | float]:
        """As doubles too, for jsonschema-rs hands a keyword a fraction in that form."""
        exact = {number for text in self._texts for number in numbers_in(text)}
        return exact | set(map(float, exact))

    def missing(self, value: Any) -> Iterator[Any]:
        """The strings and numbers in `value`, at any depth, that the texts lack."""
        if isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                yield from self.missing(member)
        elif isinstance(value, str):
            if value and not self._has_piece(value):
                yield value
        elif value is not None and not isinstance(value, bool) and value not in self._numbers:
            yield value

    def _has_piece(self, piece: str) -> bool:
        for text, is_boundary in zip(self._texts, self._boundaries, strict=True):
            start = -1
            while (start := text.find(piece, start + 1)) >= 0:
                if is_boundary[start] and is_boundary[start + len(piece)]:
                    return True
        return False


class VerbatimCheck:
    """The keyword for jsonschema-rs. A validator is cached, so `texts` is set for each use."""

    def __init__(self) -> None:
        self.texts: RequestTexts | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        check = self

        class Keyword:
            def __init__(self, _schema: Any, value: Any, _path: Any) -> None:
                self._is_on = value is True

            def validate(self, instance: Any) -> None:
                for value in check.texts.missing(instance) if self._is_on and check.texts else ():
                    raise ValueError(f"{show(value)} is not in the request's text")

        return {VERBATIM: Keyword}
