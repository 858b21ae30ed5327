"""Ends a replica whose event loop is stuck, so that Serve stops routing to it and replaces it.

Serve's health check runs on that same loop, and would take three long timeouts to notice.
"""

import asyncio
import faulthandler

STUCK_SECONDS = 30
_STDERR = 2


def watch_loop(seconds: float = STUCK_SECONDS) -> None:
    """The timer needs no interpreter lock. It logs each thread's frames, and no client's text."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
    asyncio.get_running_loop().call_later(seconds / 10, watch_loop, seconds)
