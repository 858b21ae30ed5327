"""What fails one row, and what stops a job."""

from typing import NamedTuple


class RowError(NamedTuple):
    """The `error` of an output line."""

    code: str
    message: str


class JobError(Exception):
    """A fault that is no row's. The job stops, and its open rows are left for the next run."""
