"""The final check of a text that a client's grammar describes."""

from functools import cache

from llguidance import LLTokenizer

from processors.backends import llguidance_loader
from processors.errors import DocumentError
from processors.grammars.reader import place_after


def check_text(text: str, lowered: str) -> None:
    """Raises DocumentError. It parses the bytes afresh, with nothing of the model's tokens."""
    matcher, data = llguidance_loader.load(lowered, _bytes_as_tokens()), text.encode()
    taken = matcher.try_consume_tokens(list(data))
    if taken < len(data):
        place = place_after(data[:taken].decode(errors="ignore"))
        raise DocumentError("schema_mismatch", f"the output leaves the grammar at its {place}")
    if not matcher.is_accepting():
        raise DocumentError("schema_mismatch", "the output ends before the grammar does")


@cache
def _bytes_as_tokens() -> LLTokenizer:
    return LLTokenizer("byte")
