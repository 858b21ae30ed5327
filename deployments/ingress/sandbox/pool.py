"""A few sandbox processes, each replaced when it dies or has grown."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from deployments.ingress.sandbox import worker
from deployments.turns import Turns
from processors.errors import ConstraintError

T = TypeVar("T")


class LimitError(Exception):
    """The job's process died, as it does at the limit on CPU time or memory."""


class Pool:
    def __init__(self, size: int, seconds: float, memory_mb: int) -> None:
        self._seconds, self._memory_mb = seconds, memory_mb
        self.turns = Turns(size)
        self._idle: asyncio.LifoQueue[asyncio.Task[Process]] = asyncio.LifoQueue()
        self._size = size
        for _ in range(size):
            self._idle.put_nowait(asyncio.create_task(self._spawn()))

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Raises the job's own ConstraintError, or LimitError."""
        async with self.turns.take():
            starting = await self._idle.get()
            # Once it has a process a job is seen through, even if its caller leaves.
            job = pickle.dumps((function, arguments, self._seconds))
            result = await asyncio.shield(asyncio.create_task(self._ask(starting, job)))
        if isinstance(result, ConstraintError | LimitError):
            raise result
        return result

    async def close(self) -> None:
        for _ in range(self._size):
            await _end(await (await self._idle.get()))

    async def _ask(self, starting: asyncio.Task[Process], job: bytes) -> Any:
        process = await starting
        if process.returncode is not None:  # killed from outside, which is no fault of this job
            process = await (starting := asyncio.create_task(self._spawn()))
        assert process.stdin and process.stdout
        try:
            process.stdin.write(worker.HEADER.pack(len(job)) + job)
            (size,) = worker.HEADER.unpack(await process.stdout.readexactly(worker.HEADER.size))
            result, is_spent = pickle.loads(await process.stdout.readexactly(size))
        except asyncio.IncompleteReadError:
            limits = f"{self._seconds:g} s of CPU time or {self._memory_mb} MB of memory"
            result, is_spent = LimitError(f"it needs more than {limits}"), True
        if is_spent:
            await _end(process)
            starting = asyncio.create_task(self._spawn())
        self._idle.put_nowait(starting)
        return result

    async def _spawn(self) -> Process:
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", worker.__name__, str(self._memory_mb << 20)]
        return await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, env=os.environ | environment
        )


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()
