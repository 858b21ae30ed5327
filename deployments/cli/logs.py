"""Extracts from Ray's log files what a user must see: our warnings, and why a start failed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import deployments
import processors

# Serve's `logging_config` for the replicas' log files. A record's `pathname` shows whether our code
# or Serve's logged it.
REPLICA_LOGGING_CONFIG = {
    "encoding": "JSON",
    "additional_log_standard_attrs": ["pathname"],
    "enable_access_log": False,
}

_OUR_PACKAGE_FOLDERS = [
    Path(package.__file__ or "").parent for package in (deployments, processors)
]
_LABELS_BY_LEVEL = {"WARNING": "Warning", "ERROR": "Error", "CRITICAL": "Error"}
_ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_VLLM_ERROR_LINE = re.compile(
    r"(?P<process>.*?)ERROR [\d-]+ [\d:]+ (?P<location>\[\S+\]) ?(?P<text>.*)"
)
_VLLM_FATAL_MESSAGE = re.compile(
    r"(EngineCore|WorkerProc) (failed|encountered a fatal|hit an exception)"
)


class RayLogs:
    """The log folder of a Ray session, read for one Serve application."""

    def __init__(self, folder: Path, application: str = "") -> None:
        self.folder, self._application = folder, application
        self._read_offsets: dict[Path, int] = defaultdict(int)

    def new_warnings(self) -> Iterator[str]:
        """Yields the warnings and errors that our replicas' code has logged since the last call."""
        for path in sorted(self.folder.glob(f"serve/replica_{self._application}*.log")):
            for line in self._new_lines(path):
                with suppress(ValueError):  # A crash can leave a half-written line.
                    record = json.loads(line)
                    label = _LABELS_BY_LEVEL.get(record["levelname"])
                    source = Path(record["pathname"])
                    if label and any(map(source.is_relative_to, _OUR_PACKAGE_FOLDERS)):
                        yield f"{label}: {record['message']}"

    def explain_failure(self, serve_report: str) -> str:
        """Returns why a replica failed to start, given Serve's report on it.

        If one of vLLM's own processes died, the reason is not in that report, but only in the logs.
        """
        cause = _last_exception(serve_report)
        engine_exception = self._first_engine_exception()
        if not engine_exception:
            return cause
        if "See root cause above" in cause:
            return engine_exception
        return f"{cause}\n{engine_exception}"

    def _first_engine_exception(self) -> str | None:
        """Returns the exception of the first vLLM process that died, if any did.

        The processes that die after it report only that another process has died.
        """
        for path in sorted(self.folder.glob("worker-*.out")):
            lines = _ANSI_COLOUR.sub("", path.read_text(errors="replace")).splitlines()
            errors = [match for line in lines if (match := _VLLM_ERROR_LINE.match(line))]
            fatal_errors = [each for each in errors if _VLLM_FATAL_MESSAGE.match(each["text"])]
            if fatal_errors:
                # The lines of several ranks are interleaved, so keep only those of one origin.
                origin = fatal_errors[0].group("process", "location")
                kept = [each for each in errors if each.group("process", "location") == origin]
                return _last_exception("\n".join(each["text"] for each in kept))
        return None

    def _new_lines(self, path: Path) -> list[bytes]:
        """Returns the complete lines that were added to a file since the last call."""
        with suppress(FileNotFoundError), path.open("rb") as file:
            if path.stat().st_size < self._read_offsets[path]:  # The file was rotated.
                self._read_offsets[path] = 0
            file.seek(self._read_offsets[path])
            complete, newline, _ = file.read().rpartition(b"\n")
            self._read_offsets[path] += len(complete + newline)
            return complete.splitlines()
        return []


def _last_exception(text: str) -> str:
    """Returns what follows the last frame of a traceback, or all of a text that has none."""
    text = _ANSI_COLOUR.sub("", text)
    return re.split(r'^  File ".*\n(?:  .*\n)*', text, flags=re.MULTILINE)[-1].strip()
