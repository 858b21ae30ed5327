"""A job's output table, and the folder beside it in which the job keeps its state."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deployments.jobs.batch.errors import JobError
from deployments.jobs.tables import table_format

STATE_SUFFIX = ".strictserve"


class OutputTable:
    """Replaces the table only if it is as a job left it, because a user may have edited it."""

    def __init__(self, path: Path, may_overwrite: bool) -> None:
        table_format(path)
        if path.exists() and not path.is_file():
            raise JobError(f"{path} is not a regular file")
        self.path, self._may_overwrite = path, may_overwrite
        self.state_folder = path.with_name(path.name + STATE_SUFFIX)
        self.replies_path = self.state_folder / "replies.jsonl"
        self.requests_path = self.state_folder / "requests.jsonl"
        self.draft_path = self.state_folder / f"draft{path.suffix}"
        self._hashes_path = self.state_folder / "tables.sha256"  # Of each table written so far.
        self._refuse_foreign_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs off this output, and removes the temporary files afterwards."""
        self.state_folder.mkdir(exist_ok=True)
        with self._hashes_path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise JobError(f"another job is writing to {self.path}") from None
            try:
                yield
            finally:
                self.requests_path.unlink(missing_ok=True)
                self.draft_path.unlink(missing_ok=True)

    def publish_draft(self) -> None:
        """Moves the finished table into place, so that no reader ever sees half of one."""
        self._refuse_foreign_file()
        with self._hashes_path.open("a") as file:
            print(_sha256(self.draft_path), file=file)
        if self.path.exists():
            shutil.copymode(self.path, self.draft_path)
        self.draft_path.replace(self.path)

    def _refuse_foreign_file(self) -> None:
        if self._may_overwrite or not self.path.exists():
            return
        if (
            not self._hashes_path.exists()
            or _sha256(self.path) not in self._hashes_path.read_text()
        ):
            raise JobError(
                f"{self.path} was written or edited by something else, and was left as it is. "
                "Pass --overwrite to replace it, or name another output"
            )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
