"""A few sandbox processes, each replaced when it dies or has grown."""

import asyncio
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.ingress.sandbox.process import SandboxProcess
from deployments.tenancy.fair_semaphore import FairSemaphore
from processors.errors import ConstraintError

T = TypeVar("T")

# A job whose caller has left may run for so long, because a new process costs about as much.
ABANDONED_SECONDS = 0.5
# A process that is stopped or deadlocked uses no CPU time, so the clock limits it as well.
STALL_SECONDS = 60
STALL_SECONDS_PER_CPU_SECOND = 10


class Pool:
    def __init__(
        self, size: int, seconds: float, memory_mb: int, per_key: int | None = None
    ) -> None:
        """`seconds` is each job's CPU time. One API key uses at most `per_key` processes."""
        self._seconds, self._memory_mb = seconds, memory_mb
        self.turns = FairSemaphore(size, per_key)
        self._size = size
        # Each slot is here or with a job. It holds the task that starts, or started, its process.
        self._slots: asyncio.LifoQueue[asyncio.Task[SandboxProcess | SandboxError]]
        self._slots = asyncio.LifoQueue()
        for _ in range(size):
            self._slots.put_nowait(asyncio.create_task(self._start()))

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Raises the job's own ConstraintError, LimitError or SandboxError."""
        async with self.turns.take():
            job = pickle.dumps((function, arguments, self._seconds))
            process = await self._take_process()
            asking = asyncio.create_task(self._ask(process, job))
            try:
                result = await asyncio.shield(asking)
            except asyncio.CancelledError:
                asyncio.get_running_loop().call_later(ABANDONED_SECONDS, asking.cancel)
                raise
        if isinstance(result, ConstraintError | LimitError | SandboxError):
            raise result
        return result

    async def close(self) -> None:
        for _ in range(self._size):
            if isinstance(process := await (await self._slots.get()), SandboxProcess):
                await process.end()

    async def _take_process(self) -> SandboxProcess:
        """A start that failed earlier, or a process that died while idle, fails no job."""
        slot = await self._slots.get()
        try:
            process = await asyncio.shield(slot)
            if isinstance(process, SandboxError) or not process.is_alive:
                process = await asyncio.shield(slot := asyncio.create_task(self._start()))
            if isinstance(process, SandboxError):
                raise process
        except BaseException:
            self._slots.put_nowait(slot)
            raise
        return process

    async def _ask(self, process: SandboxProcess, job: bytes) -> Any:
        limit = STALL_SECONDS + STALL_SECONDS_PER_CPU_SECOND * self._seconds
        try:
            async with asyncio.timeout(limit):
                return await process.ask(job, self._seconds)
        except TimeoutError:
            return SandboxError(f"a process gave no answer in {limit:g} s")
        finally:
            self._slots.put_nowait(asyncio.create_task(self._start(process)))

    async def _start(self, previous: SandboxProcess | None = None) -> SandboxProcess | SandboxError:
        if previous and previous.is_alive:
            return previous
        try:
            async with asyncio.timeout(STALL_SECONDS):
                return await SandboxProcess.start(self._memory_mb)
        except TimeoutError:
            return SandboxError(f"a process did not start in {STALL_SECONDS} s")
        except SandboxError as error:
            return error
