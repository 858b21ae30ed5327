"""The final check of a text that a client's grammar describes."""

from functools import cache

from llguidance import LLTokenizer

from processors.backends import llguidance_loader
from processors.errors import DocumentError
from processors.grammars.reader import line_and_column


def check_text(text: str, lowered: str) -> None:
    """Parses the text byte by byte, independently of the model's tokens. Raises DocumentError."""
    matcher, data = llguidance_loader.load(lowered, _byte_tokenizer()), text.encode()
    accepted_bytes = matcher.try_consume_tokens(list(data))
    if accepted_bytes < len(data):
        place = line_and_column(data[:accepted_bytes].decode(errors="ignore"))
        raise DocumentError("schema_mismatch", f"the output leaves the grammar at its {place}")
    if not matcher.is_accepting():
        raise DocumentError("schema_mismatch", "the output ends before the grammar does")


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")
