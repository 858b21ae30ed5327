"""Ends what a process has started."""

from contextlib import suppress

import psutil


def kill_children(pid: int | None = None) -> None:
    """All descendants of `pid`, or of this process. It returns once they are dead."""
    children = psutil.Process(pid).children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=1)
