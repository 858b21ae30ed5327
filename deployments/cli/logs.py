"""Picks from Ray's log files what a user must see: our warnings, and why a start failed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import deployments
import processors

# Serve's `logging_config` for the replicas' files. The path tells our records from Serve's own.
REPLICA_LOGGING = {
    "encoding": "JSON",
    "additional_log_standard_attrs": ["pathname"],
    "enable_access_log": False,
}

_OUR_FOLDERS = [Path(package.__file__ or "").parent for package in (deployments, processors)]
_LABELS = {"WARNING": "Warning", "ERROR": "Error", "CRITICAL": "Error"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_VLLM_ERROR = re.compile(r"(?P<process>.*?)ERROR [\d-]+ [\d:]+ (?P<place>\[\S+\]) ?(?P<text>.*)")
_VLLM_FATAL = re.compile(r"(EngineCore|WorkerProc) (failed|encountered a fatal|hit an exception)")


class Logs:
    def __init__(self, folder: Path, application: str = "") -> None:
        self.folder, self._application = folder, application
        self._read_to: dict[Path, int] = defaultdict(int)

    def new_warnings(self) -> Iterator[str]:
        """Those that our code has logged in a replica since the last call, and its errors."""
        for path in sorted(self.folder.glob(f"serve/replica_{self._application}*.log")):
            for line in self._new_lines(path):
                with suppress(ValueError):  # a line that a crash cut short
                    record = json.loads(line)
                    label, source = _LABELS.get(record["levelname"]), Path(record["pathname"])
                    if label and any(map(source.is_relative_to, _OUR_FOLDERS)):
                        yield f"{label}: {record['message']}"

    def cause_of(self, failure: str) -> str:
        """`failure` is Serve's report on a replica. vLLM only logs why its own processes died."""
        cause, in_engine = last_exception(failure), self._engine_error()
        if not in_engine:
            return cause
        return in_engine if "See root cause above" in cause else f"{cause}\n{in_engine}"

    def _engine_error(self) -> str | None:
        """The first, for the processes that die after it only say that another has."""
        for path in sorted(self.folder.glob("worker-*.out")):
            lines = _COLOUR.sub("", path.read_text(errors="replace")).splitlines()
            errors = [found for line in lines if (found := _VLLM_ERROR.match(line))]
            if first := next((each for each in errors if _VLLM_FATAL.match(each["text"])), None):
                writer = first.group("process", "place")  # ranks write their lines at once
                own = (each["text"] for each in errors if each.group("process", "place") == writer)
                return last_exception("\n".join(own))
        return None

    def _new_lines(self, path: Path) -> list[bytes]:
        with suppress(FileNotFoundError), path.open("rb") as file:
            if path.stat().st_size < self._read_to[path]:  # it was rotated
                self._read_to[path] = 0
            file.seek(self._read_to[path])
            whole, newline, _ = file.read().rpartition(b"\n")
            self._read_to[path] += len(whole + newline)
            return whole.splitlines()
        return []


def last_exception(text: str) -> str:
    """What follows the last frame of a traceback. A text with no traceback is kept whole."""
    text = _COLOUR.sub("", text)
    return re.split(r'^  File ".*\n(?:  .*\n)*', text, flags=re.MULTILINE)[-1].strip()
