"""How a document may be spaced, ordered and nested."""

from typing import Literal

Whitespace = Literal["spaced", "compact", "flexible"]
KeyOrder = Literal["auto", "schema", "any"]

MAX_GAP = 32  # under `flexible`, the whitespace characters allowed between two JSON tokens
MAX_DEPTH = 64  # nesting beyond which a document is only allowed to come to an end


def separators(whitespace: Whitespace) -> tuple[bytes, bytes]:
    """The shortest comma and colon of a style."""
    return (b", ", b": ") if whitespace == "spaced" else (b",", b":")
