"""The errors that this package raises. Each carries the facts a caller needs to report it."""

import json
from typing import Any, Literal

SchemaCode = Literal["invalid_schema", "unsatisfiable_schema", "schema_too_complex"]
Reason = Literal["truncated", "not_json", "not_object", "schema_mismatch", "value_altered"]


class ConstraintError(Exception):
    """The base class of all the errors that this package raises."""


class SchemaError(ConstraintError):
    """A schema that cannot be used. `pointer` leads to the cause, and `tool` names its tool."""

    def __init__(
        self, code: SchemaCode, detail: str, pointer: str = "", tool: str | None = None
    ) -> None:
        super().__init__(code, detail, pointer, tool)
        self.code, self.detail, self.pointer, self.tool = code, detail, pointer, tool

    def __str__(self) -> str:
        return f"at '#{shorten(self.pointer)}': {self.detail}"


class DocumentError(ConstraintError):
    """A finished document that fails the final check."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return self.detail


class AlteredValueError(DocumentError):
    """A valid document in which the rule `keyword` has bent the value at `pointer`."""

    def __init__(self, pointer: str, keyword: str, demand: str, meant: str) -> None:
        detail = (
            f"the model meant {show(meant)} at '{shorten(pointer)}', but '{keyword}' says that "
            f"the value must {demand}. Correct the input, state the rule in the prompt or loosen "
            "it, or set on_altered to 'accept' to get a value that fits in its place"
        )
        super().__init__("value_altered", detail)
        self.args = pointer, keyword, demand, meant  # Unpickling passes these to the constructor.
        self.pointer, self.keyword, self.meant = pointer, keyword, meant


class BudgetError(ConstraintError):
    """A token budget below the shortest document that closing can find."""

    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed

    def __str__(self) -> str:
        return f"the shortest valid reply takes {self.needed} tokens"


class MatchError(ConstraintError):
    """A matcher was given a token that it forbids, or cannot go on. It must not be used again."""


def shorten(text: str, limit: int = 200) -> str:
    """Cuts `text` to `limit` characters for an error message, and escapes any lone surrogate."""
    text = text if len(text) <= limit else text[:limit] + "..."
    return text.encode(errors="backslashreplace").decode()


def show(value: Any) -> str:
    """The value as JSON, cut short for an error message."""
    return shorten(json.dumps(value, ensure_ascii=False, default=str), 80)
