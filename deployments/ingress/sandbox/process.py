"""One sandbox process, as the ingress sees it. `worker.py` is the other side."""

import asyncio
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import Any, Self

from deployments.ingress.sandbox import worker
from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.support.tracebacks import frames_in

STDERR_TAIL_BYTES = 32 << 10
_RUST_OUT_OF_MEMORY = "memory allocation of "  # Rust prints this, and aborts.


class SandboxProcess:
    def __init__(self, process: Process, memory_mb: int) -> None:
        self._process, self._memory_mb = process, memory_mb
        self._is_killed = False
        # Native code may print a client's text, so stderr must not go straight to the log.
        self._stderr = asyncio.create_task(self._read_stderr())

    @classmethod
    async def start(cls, memory_mb: int) -> Self:
        """Returns once the process is ready for a job. Raises SandboxError."""
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", worker.__name__, str(memory_mb)]
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=os.environ | environment
            )
        except OSError as error:
            raise SandboxError(f"a process did not start: {error}") from None
        self = cls(process, memory_mb)
        try:
            await self._receive()
        except asyncio.IncompleteReadError:  # It has seen no job, so its output can be logged.
            raise SandboxError(f"a process did not start:\n{await self._stderr}") from None
        except asyncio.CancelledError:
            await self.kill()
            raise
        return self

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None and not self._is_killed

    async def run(self, job: bytes, cpu_s: float) -> Any:
        """Returns the job's result or exception. Kills the process if it cannot take another."""
        assert self._process.stdin
        must_exit = True
        try:
            self._process.stdin.write(worker.HEADER.pack(len(job)) + job)
            result, must_exit = await self._receive()
        except asyncio.IncompleteReadError:
            result = await self._cause_of_death(cpu_s)
        finally:
            if must_exit:
                await self.kill()
        return result

    async def kill(self) -> None:
        assert self._process.stdout
        self._is_killed = True
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.stdout.read()  # `wait` needs the pipe to be read to its end.
        await self._process.wait()

    async def _receive(self) -> tuple[Any, bool]:
        stdout = self._process.stdout
        assert stdout
        (size,) = worker.HEADER.unpack(await stdout.readexactly(worker.HEADER.size))
        return pickle.loads(await stdout.readexactly(size))

    async def _cause_of_death(self, cpu_s: float) -> LimitError | SandboxError:
        status, stderr = await self._process.wait(), await self._stderr
        if status == -signal.SIGPROF:
            return LimitError(f"it needs more than {cpu_s:g} s of CPU time")
        if status == -signal.SIGABRT and _RUST_OUT_OF_MEMORY in stderr:
            return LimitError.of_memory(self._memory_mb)
        return SandboxError(f"a process died with status {status}\n{frames_in(stderr)}")

    async def _read_stderr(self) -> str:
        assert self._process.stderr
        tail = b""
        while chunk := await self._process.stderr.read(STDERR_TAIL_BYTES):
            tail = (tail + chunk)[-STDERR_TAIL_BYTES:]
        return tail.decode(errors="replace")
