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
    import deployments.ingress.sandbox.jobs  # noqa: F401  (so that no job pays for the import)

    process, memory_bytes = psutil.Process(), memory_mb << 20
    at_start = process.memory_info()
    max_address_space = at_start.vms + memory_bytes
    max_idle_rss = at_start.rss + memory_bytes // 16  # A process that keeps more is replaced.
    resource.setrlimit(resource.RLIMIT_AS, (max_address_space, max_address_space))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    os.nice(5)
    gc.freeze()
    _send(None, must_exit=False)  # This tells the pool that the process has started.
    stdin = sys.stdin.buffer
    while header := stdin.read(HEADER.size):
        result, must_exit = _run(stdin.read(*HEADER.unpack(header)), memory_mb)
        _send(result, must_exit or process.memory_info().rss > max_idle_rss)


def _run(job: bytes, memory_mb: int) -> tuple[Any, bool]:
    """The result or an exception, and whether the process may have been left in a bad state."""
    try:
        function, arguments, cpu_s = pickle.loads(job)
        signal.setitimer(signal.ITIMER_PROF, cpu_s)  # Its signal kills, even in native code.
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


def _send(result: Any, must_exit: bool) -> None:
    data = pickle.dumps((result, must_exit))
    sys.stdout.buffer.write(HEADER.pack(len(data)) + data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
