"""What fails one row, and what stops a job."""

from typing import NamedTuple


class RowError(NamedTuple):
    """The `error` of an output line."""

    code: str
    message: str


class JobError(Exception):
    """A fault that is no row's. The job stops, and its open rows are left for the next run."""


def excerpt(text: str, limit: int = 200) -> str:
    """A row's or a server's text, for a message. It must not steer the terminal."""
    kept = "".join(each if each.isprintable() else " " for each in text[:limit])
    return kept if len(text) <= limit else kept + "..."
