"""A job's counters, and the progress line and the final summary that are made from them."""

import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from deployments.jobs.batch.errors import RowError, printable_excerpt

MAX_ERROR_CODES_SHOWN = 10


@dataclass
class JobProgress:
    input_bytes: int = 0  # The input's size, which is 0 for a pipe.
    bytes_skipped: int = 0  # Input that needed no request: blank, invalid or answered before.
    bytes_answered: int = 0  # Input that the server has answered in this run.
    done_before: int = 0  # Rows that have a line from an earlier run.
    failed_before: int = 0  # Rows whose line from an earlier run is an error.
    changed: int = 0  # Rows whose line from an earlier run answers a different request.
    succeeded: int = 0
    failures_by_code: Counter[str] = field(default_factory=Counter)
    first_message_by_code: dict[str, str] = field(default_factory=dict)
    retries: int = 0
    last_retry_error: RowError | None = None  # Cleared whenever the server answers a row.
    prompt_tokens: int = 0
    output_tokens: int = 0
    started_at: float = field(default_factory=time.monotonic)

    def add_failure(self, error: RowError) -> None:
        self.failures_by_code[error.code] += 1
        self.first_message_by_code.setdefault(error.code, error.message)

    @property
    def failed(self) -> int:
        return self.failures_by_code.total()

    def status_line(self, in_flight: int) -> str:
        elapsed_s = time.monotonic() - self.started_at
        written = self.succeeded + self.failed
        parts = [
            f"{self.done_before + written:,} rows",
            f"{self.failed_before + self.failed:,} failed",
            f"{written / elapsed_s:,.1f} a second",
            f"{in_flight:,} in flight",
        ]
        if self.input_bytes and self.bytes_answered:
            bytes_left = max(self.input_bytes - self.bytes_skipped - self.bytes_answered, 0)
            parts[0] += f" ({1 - bytes_left / self.input_bytes:.0%})"
            parts.append(f"{_format_duration(elapsed_s * bytes_left / self.bytes_answered)} left")
        if self.last_retry_error:
            parts.append(f"waiting: {printable_excerpt(self.last_retry_error.code)}")
        return ", ".join(parts)

    def summary(self) -> str:
        elapsed_s = time.monotonic() - self.started_at
        duration = _format_duration(elapsed_s)
        lines = [f"{self.succeeded:,} succeeded and {self.failed:,} failed in {duration}."]
        for code, count in self.failures_by_code.most_common(MAX_ERROR_CODES_SHOWN):
            example = printable_excerpt(self.first_message_by_code[code])
            lines.append(f"  {count:,} {printable_excerpt(code)}, such as: {example}")
        if self.done_before:
            lines.append(
                f"{self.done_before:,} were done before, {self.failed_before:,} with errors."
            )
        if self.changed:
            lines.append(f"{self.changed:,} had changed, and their old answers were removed.")
        if self.succeeded:
            lines.append(
                f"{self.succeeded / elapsed_s:,.1f} rows a second, "
                f"{self.prompt_tokens:,} tokens in, {self.output_tokens:,} tokens out, "
                f"{self.retries:,} retries."
            )
        return "\n".join(lines)


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
