"""The instruction to take back the end of a reply. `reply.backtracker` carries it out."""

from typing import NamedTuple


class Backtrack(NamedTuple):
    """Keeps the reply's first `kept_tokens` tokens, and writes `text` in place of the others."""

    kept_tokens: int
    text: bytes
    document_start: int  # the number of the reply's tokens before the document that is edited
    # These offsets count the bytes of that document's JSON.
    model_json_end: int  # where the JSON that the model wrote ends
    edit_ends: list[int]  # the end of each value that is not as the model meant it
    # If a token is split, `text` starts with this many bytes of it, which the model wrote.
    kept_bytes: int = 0
    is_final: bool = False  # True if `text` ends the reply, and False if the model goes on after it
    probability: float | None = None  # that the model meant what `text` writes, if that is known
