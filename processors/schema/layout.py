"""How a document may be spaced, ordered and nested."""

from typing import Literal

Whitespace = Literal["spaced", "compact", "flexible"]
KeyOrder = Literal["auto", "schema", "any"]

MAX_WHITESPACE_CHARS = (
    32  # under `flexible`, the whitespace characters allowed between two JSON tokens
)
MAX_DEPTH = 64  # Beyond so many levels of nesting, the masks allow only what ends the document.


def separators(whitespace: Whitespace) -> tuple[bytes, bytes]:
    """Returns the shortest comma and colon of a whitespace style."""
    return (b", ", b": ") if whitespace == "spaced" else (b",", b":")
