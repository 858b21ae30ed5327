"""The terminal of a running `strictserve`, which shows only what is said through here."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST_REMINDER = 30  # seconds. The waits double from there
LONGEST_SILENCE = 300


class Console:
    def __init__(self) -> None:
        self._output, self._errors = (
            os.fdopen(os.dup(stream.fileno()), "w", buffering=1, errors="backslashreplace")
            for stream in (sys.stdout, sys.stderr)
        )

    def mute_others(self) -> None:
        """For good, and at the descriptors, because native code writes there too."""
        with open(os.devnull, "w") as nowhere:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(nowhere.fileno(), stream.fileno())

    def say(self, text: str) -> None:
        print(text, file=self._output)

    def complain(self, text: str) -> None:
        print(text, file=self._errors)

    @contextmanager
    def reminding(self, text: str) -> Iterator[None]:
        """Says now and then that a long step is still going."""
        started, is_done = time.monotonic(), threading.Event()

        def remind() -> None:
            wait = float(FIRST_REMINDER)
            while not is_done.wait(wait):
                elapsed = time.monotonic() - started
                self.say(f"{text}, after {elapsed:.0f} s.")
                wait = min(elapsed, LONGEST_SILENCE)

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()
