"""A sandbox process. It reads pickled calls on stdin, and answers each on stdout."""

import gc
import os
import pickle
import resource
import signal
import struct
import sys

import psutil

from processors.errors import ConstraintError

HEADER = struct.Struct("<Q")  # the length of the pickle that follows


def main(memory: int) -> None:
    import deployments.ingress.sandbox.jobs  # noqa: F401  (before any job's clock starts)

    process = psutil.Process()
    at_start = process.memory_info()
    resource.setrlimit(resource.RLIMIT_AS, (at_start.vms + memory,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(5)
    gc.freeze()
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    while header := source.read(HEADER.size):
        function, arguments, seconds = pickle.loads(source.read(*HEADER.unpack(header)))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal kills, even in native code
        try:
            result = function(*arguments)
        except ConstraintError as error:
            result = error
        except (MemoryError, RecursionError):
            return
        signal.setitimer(signal.ITIMER_PROF, 0)
        is_bloated = process.memory_info().rss > at_start.rss + memory // 16
        data = pickle.dumps((result, is_bloated))
        sink.write(HEADER.pack(len(data)) + data)
        sink.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
