"""Stops a chat template that runs for too long, or whose client has left.

A thread cannot be stopped from outside, but its trace function can raise. This one raises only in
the template's own code, which holds no lock and changes nothing that other requests share.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from time import thread_time
from types import FrameType
from typing import Any

from deployments.protocol.errors import field_error

RENDER_SECONDS = 5.0  # of CPU time
_EVENTS_PER_CHECK = 256
_JINJA_FILE = "<template>"


class _Stopped(BaseException):
    """It is no `Exception`, because vLLM would log that, and report it as the template's own."""


@contextmanager
def limited_rendering(is_cancelled: Callable[[], object], param: str) -> Iterator[None]:
    """Limits the templates that the current thread renders. Raises ApiError at the limit."""
    deadline, events = thread_time() + RENDER_SECONDS, count()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename != _JINJA_FILE:
            return None
        if not next(events) % _EVENTS_PER_CHECK and (is_cancelled() or thread_time() > deadline):
            raise _Stopped
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    except _Stopped:
        rule = f"the chat template needs more than the limit of {RENDER_SECONDS:g} s of CPU time"
        raise field_error("invalid_value", param, rule) from None
    finally:
        sys.settrace(previous)
