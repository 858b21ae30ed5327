"""`x-verbatim`: a string that must be a piece of the request's own text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from processors.errors import show
from processors.regex.terms import Term

VERBATIM = "x-verbatim"


class CopyRule(NamedTuple):
    """What a piece must meet besides."""

    pattern: Term  # over its JSON text
    shortest: int
    longest: float


class VerbatimNode(NamedTuple):
    rules: tuple[CopyRule, ...]  # one for each branch of a union
    others: Term  # the node's scalars that need not be pieces, such as null
    tool: str | None
    pointer: str


class VerbatimCheck:
    """The keyword for jsonschema-rs. A validator is cached, so `texts` is set for each use."""

    def __init__(self) -> None:
        self.texts: Sequence[str] | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        check = self

        class Keyword:
            def __init__(self, _schema: Any, value: Any, _path: Any) -> None:
                self._is_on = value is True

            def validate(self, instance: Any) -> None:
                if self._is_on and isinstance(instance, str) and not check.is_piece(instance):
                    raise ValueError(f"{show(instance)} is not in the request's text")

        return {VERBATIM: Keyword}

    def is_piece(self, value: str) -> bool:
        return self.texts is None or not value or any(value in text for text in self.texts)
