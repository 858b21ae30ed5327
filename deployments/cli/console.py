"""Prints the messages of a running `strictserve`, and hides the output of Ray and vLLM."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST_REMINDER_S = 30
MAX_REMINDER_INTERVAL_S = 300


class Console:
    """Prints through its own copies of stdout and stderr, which muting does not affect."""

    def __init__(self) -> None:
        self._stdout, self._stderr = (
            os.fdopen(os.dup(stream.fileno()), "w", buffering=1, errors="backslashreplace")
            for stream in (sys.stdout, sys.stderr)
        )

    def mute_other_output(self) -> None:
        """Points stdout and stderr at /dev/null for the rest of the process's life.

        It replaces the file descriptors, because native code does not write through `sys.stdout`.
        """
        with open(os.devnull, "w") as devnull:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(devnull.fileno(), stream.fileno())

    def say(self, text: str) -> None:
        print(text, file=self._stdout)

    def print_error(self, text: str) -> None:
        print(text, file=self._stderr)

    @contextmanager
    def periodic_reminder(self, text: str) -> Iterator[None]:
        """Prints `text` while the block runs, each time that the elapsed time has about doubled."""
        started, is_done = time.monotonic(), threading.Event()

        def remind() -> None:
            wait_s = float(FIRST_REMINDER_S)
            while not is_done.wait(wait_s):
                elapsed_s = time.monotonic() - started
                self.say(f"{text}, after {elapsed_s:.0f} s.")
                wait_s = min(elapsed_s, MAX_REMINDER_INTERVAL_S)

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()
