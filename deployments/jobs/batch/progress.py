"""What a job has done so far, in numbers and in words."""

import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from deployments.jobs.batch.errors import RowError, excerpt

CODES_SHOWN = 10


@dataclass
class Tally:
    input_bytes: int = 0  # 0 for a pipe
    bytes_skipped: int = 0
    bytes_answered: int = 0
    done_before: int = 0  # rows with a line from an earlier run
    failed_before: int = 0  # those among them whose line is an error
    changed: int = 0  # rows whose line from an earlier run answers another request
    succeeded: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # by code
    examples: dict[str, str] = field(default_factory=dict)  # each code's first message
    retries: int = 0
    trouble: RowError | None = None  # why a row is waiting, if none has been answered since
    prompt_tokens: int = 0
    output_tokens: int = 0
    started: float = field(default_factory=time.monotonic)

    def fail(self, error: RowError) -> None:
        self.failures[error.code] += 1
        self.examples.setdefault(error.code, error.message)

    @property
    def failed(self) -> int:
        return self.failures.total()

    def progress(self, in_flight: int) -> str:
        seconds, written = time.monotonic() - self.started, self.succeeded + self.failed
        parts = [
            f"{self.done_before + written:,} rows",
            f"{self.failed_before + self.failed:,} failed",
            f"{written / seconds:,.1f} a second",
            f"{in_flight:,} in flight",
        ]
        if self.input_bytes and self.bytes_answered:
            left = max(self.input_bytes - self.bytes_skipped - self.bytes_answered, 0)
            parts[0] += f" ({1 - left / self.input_bytes:.0%})"
            parts.append(f"{_clock(seconds * left / self.bytes_answered)} left")
        if self.trouble:
            parts.append(f"waiting: {excerpt(self.trouble.code)}")
        return ", ".join(parts)

    def summary(self) -> str:
        seconds = time.monotonic() - self.started
        lines = [f"{self.succeeded:,} succeeded and {self.failed:,} failed in {_clock(seconds)}."]
        for code, count in self.failures.most_common(CODES_SHOWN):
            example = excerpt(self.examples[code])
            lines.append(f"  {count:,} {excerpt(code)}, such as: {example}")
        if self.done_before:
            lines.append(
                f"{self.done_before:,} were done before, {self.failed_before:,} with errors."
            )
        if self.changed:
            lines.append(f"{self.changed:,} had changed, and their old answers were removed.")
        if self.succeeded:
            lines.append(
                f"{self.succeeded / seconds:,.1f} rows a second, {self.prompt_tokens:,} tokens in, "
                f"{self.output_tokens:,} tokens out, {self.retries:,} retries."
            )
        return "\n".join(lines)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
