"""Kills the descendants of a process."""

from contextlib import suppress

import psutil


def kill_children(pid: int | None = None) -> None:
    """Kills all descendants of `pid`, or of this process, and waits up to a second for them."""
    children = psutil.Process(pid).children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=1)
