"""Ends a replica whose event loop is stuck, so that Serve stops routing to it and replaces it.

Serve's health check runs on that same loop, and would take three long timeouts to notice.
"""

import asyncio
import faulthandler

STUCK_TIMEOUT_S = 30
_STDERR_FD = 2


def watch_loop(timeout_s: float = STUCK_TIMEOUT_S) -> None:
    """Starts a timer that ends the process, and has the event loop restart it again and again.

    The timer needs no interpreter lock. It logs each thread's frames, which hold no client's text.
    """
    faulthandler.dump_traceback_later(timeout_s, exit=True, file=_STDERR_FD)
    asyncio.get_running_loop().call_later(timeout_s / 10, watch_loop, timeout_s)
