"""Keeps Serve's log working in a process that imports vLLM.

vLLM calls `logging.config.dictConfig`, which closes every handler. A closed `MemoryHandler` forgets
its target, so Serve's would buffer each line and never write it.

Upstream: `configure_component_logger` in ray/serve/_private/logging_utils.py puts a `MemoryHandler`
in front of the log file's handler.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import MemoryHandler


@contextmanager
def restoring_log_targets() -> Iterator[None]:
    """Gives Serve's buffering handlers their targets back when the block ends."""
    handlers = logging.getLogger("ray.serve").handlers
    targets = {each: each.target for each in handlers if isinstance(each, MemoryHandler)}
    try:
        yield
    finally:
        for handler, target in targets.items():
            handler.setTarget(target)
            handler.flush()
