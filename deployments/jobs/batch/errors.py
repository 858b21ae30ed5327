"""The two kinds of failure in a batch job: one that fails a row, and one that stops the job."""

from typing import NamedTuple


class RowError(NamedTuple):
    """The `error` member of an output line."""

    code: str
    message: str


class JobError(Exception):
    """A failure that no single row caused. The job stops, and the next run does the rest."""


def printable_excerpt(text: str, max_characters: int = 200) -> str:
    """Shortens text from a row or a server, so that it can be quoted in a message.

    Control characters become spaces, because a terminal would obey them.
    """
    start = "".join(each if each.isprintable() else " " for each in text[:max_characters])
    return start if len(text) <= max_characters else start + "..."
