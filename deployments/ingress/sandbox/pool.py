"""A few sandbox processes, each replaced when it dies or its memory has grown."""

import asyncio
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.ingress.sandbox.process import SandboxProcess
from deployments.tenancy.fair_semaphore import FairSemaphore
from processors.errors import ConstraintError

T = TypeVar("T")

# A job whose caller has left may run on for this long. Starting a new process takes about as long.
ABANDONED_JOB_GRACE_S = 0.5
# A process that is stopped or deadlocked uses no CPU time, so wall time is limited as well.
STALL_TIMEOUT_S = 60
STALL_TIMEOUT_PER_CPU_S = 10


class SandboxPool:
    def __init__(
        self, size: int, cpu_s: float, memory_mb: int, per_tenant: int | None = None
    ) -> None:
        """`cpu_s` limits each job's CPU time. A tenant uses at most `per_tenant` processes."""
        self._cpu_s, self._memory_mb = cpu_s, memory_mb
        self.semaphore = FairSemaphore(size, per_tenant)
        self._size = size
        # The slots that no job holds. A slot is the task that starts, or has started, a process.
        self._slots: asyncio.LifoQueue[asyncio.Task[SandboxProcess | SandboxError]]
        self._slots = asyncio.LifoQueue()
        for _ in range(size):
            self._slots.put_nowait(asyncio.create_task(self._start()))

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Raises the job's own ConstraintError, LimitError or SandboxError."""
        async with self.semaphore.take():
            job = pickle.dumps((function, arguments, self._cpu_s))
            process = await self._take_process()
            running = asyncio.create_task(self._run_and_free_slot(process, job))
            try:
                result = await asyncio.shield(running)
            except asyncio.CancelledError:
                asyncio.get_running_loop().call_later(ABANDONED_JOB_GRACE_S, running.cancel)
                raise
        if isinstance(result, ConstraintError | LimitError | SandboxError):
            raise result
        return result

    async def close(self) -> None:
        for _ in range(self._size):
            if isinstance(process := await (await self._slots.get()), SandboxProcess):
                await process.kill()

    async def _take_process(self) -> SandboxProcess:
        """Starts a new process if the slot's own has failed to start, or has died while idle."""
        slot = await self._slots.get()
        try:
            process = await asyncio.shield(slot)
            if isinstance(process, SandboxError) or not process.is_alive:
                slot = asyncio.create_task(self._start())
                process = await asyncio.shield(slot)
            if isinstance(process, SandboxError):
                raise process
        except BaseException:
            self._slots.put_nowait(slot)
            raise
        return process

    async def _run_and_free_slot(self, process: SandboxProcess, job: bytes) -> Any:
        timeout_s = STALL_TIMEOUT_S + STALL_TIMEOUT_PER_CPU_S * self._cpu_s
        try:
            async with asyncio.timeout(timeout_s):
                return await process.run(job, self._cpu_s)
        except TimeoutError:
            return SandboxError(f"a process gave no answer in {timeout_s:g} s")
        finally:
            self._slots.put_nowait(asyncio.create_task(self._start(process)))

    async def _start(self, previous: SandboxProcess | None = None) -> SandboxProcess | SandboxError:
        """Reuses `previous` if it is still alive."""
        if previous and previous.is_alive:
            return previous
        try:
            async with asyncio.timeout(STALL_TIMEOUT_S):
                return await SandboxProcess.start(self._memory_mb)
        except TimeoutError:
            return SandboxError(f"a process did not start in {STALL_TIMEOUT_S} s")
        except SandboxError as error:
            return error
