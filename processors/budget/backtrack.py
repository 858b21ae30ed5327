"""What closing or nulling asks the reviser to do."""

from typing import NamedTuple


class Backtrack(NamedTuple):
    """Takes the end of a reply back, and writes other text there."""

    tokens: int  # that are kept
    text: bytes
    # These two count the bytes of the document's JSON.
    stop: int  # where the model's own text stops
    edits: list[int]  # where each value ends that is not as the model meant it
    document: int  # the number of tokens before that
    kept: int = 0  # how many bytes of `text` are the model's, from a token that is split
    is_final: bool = False  # or the model goes on from there
