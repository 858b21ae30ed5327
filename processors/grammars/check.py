"""The final check of a text that a client's grammar describes."""

from processors.backends import llguidance_loader
from processors.errors import DocumentError
from processors.grammars.extended import Extended, byte_tokenizer, load_bytewise
from processors.grammars.reader import line_and_column


def check_text(text: str, grammar: str | Extended) -> None:
    """Parses the text byte by byte, by lowered Lark or an extended grammar. Raises DocumentError.

    A grammar that depends on the reply's tokens is left to the replica, which has those.
    """
    if isinstance(grammar, str):
        matcher = llguidance_loader.load(grammar, byte_tokenizer())
    elif grammar.depends_on_tokens:
        return
    else:
        matcher = load_bytewise(grammar)
    data = text.encode()
    accepted_bytes = matcher.try_consume_tokens(list(data))
    if accepted_bytes < len(data):
        place = line_and_column(data[:accepted_bytes].decode(errors="ignore"))
        raise DocumentError("schema_mismatch", f"the output leaves the grammar at its {place}")
    if not matcher.is_accepting():
        raise DocumentError("schema_mismatch", "the output ends before the grammar does")
