"""A sandbox process. It reads pickled calls on stdin, and answers each on stdout."""

import faulthandler
import gc
import os
import pickle
import resource
import signal
import struct
import sys
from typing import Any

import psutil

from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.support.tracebacks import describe
from processors.errors import ConstraintError

HEADER = struct.Struct("<Q")  # the length of the pickle that follows


def main(memory_mb: int) -> None:
    import deployments.ingress.sandbox.jobs  # noqa: F401  (before any job's clock starts)

    process, memory = psutil.Process(), memory_mb << 20
    at_start = process.memory_info()
    resource.setrlimit(resource.RLIMIT_AS, (at_start.vms + memory,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    os.nice(5)
    gc.freeze()
    _send(None, False)  # This tells the pool that the process has started.
    source = sys.stdin.buffer
    while header := source.read(HEADER.size):
        result, is_spent = _run(source.read(*HEADER.unpack(header)), memory_mb)
        _send(result, is_spent or process.memory_info().rss > at_start.rss + memory // 16)


def _run(job: bytes, memory_mb: int) -> tuple[Any, bool]:
    """The result or an exception, and whether the process may have been left in a bad state."""
    try:
        function, arguments, seconds = pickle.loads(job)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal kills, even in native code.
        return function(*arguments), False
    except ConstraintError as error:
        return error, False
    except MemoryError:
        pass  # The job's memory is freed only when this block has ended.
    except RecursionError:
        return LimitError("it is nested too deeply"), True
    except BaseException as error:  # A panic in Rust is not an `Exception`.
        return SandboxError(f"a job raised {describe(error)}"), True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return LimitError.of_memory(memory_mb), True


def _send(result: Any, is_spent: bool) -> None:
    data = pickle.dumps((result, is_spent))
    sys.stdout.buffer.write(HEADER.pack(len(data)) + data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
