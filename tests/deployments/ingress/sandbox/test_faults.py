"""A sandbox's own faults are told from its limits, and none of them costs it a slot."""

import asyncio
import os
import signal
import sys
import time
from unittest.mock import AsyncMock, Mock, patch

import psutil
import pytest

from deployments.config import IngressSettings
from deployments.ingress import compiler as compiler_module
from deployments.ingress.compiler import Compiler
from deployments.ingress.sandbox import pool as pool_module
from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Compiled, Format, GrammarSpec
from deployments.protocol.tenant import Tenant
from deployments.tenancy.fair_semaphore import FairSemaphore
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext


def with_pool(scenario, seconds=5):
    async def run():
        pool = SandboxPool(1, seconds, 512)
        try:
            await scenario(pool)
            assert await pool.run(len, "abc") == 3
        finally:
            await pool.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("int('PRIVATE')", SandboxError, r"raised ValueError\n.*worker\.py"),
        ("import os; os.write(2, b'PRIVATE\\n'); os.abort()", SandboxError, r"-6\n.*worker\.py"),
        ("import os; os.kill(os.getpid(), 9)", SandboxError, "status -9"),
        ("while True: pass", LimitError, "0.5 s of CPU time$"),
        ("(lambda f: f(f))(lambda f: f(f))", LimitError, "nested too deeply"),
    ],
)
def test_a_crash_is_ours_and_a_limit_is_the_clients(code, error, words, capfd):
    async def scenario(pool):
        with pytest.raises(error, match=words) as raised:
            await pool.run(exec, code)
        assert "PRIVATE" not in str(raised.value) + capfd.readouterr().err

    with_pool(scenario, seconds=0.5)


def test_native_code_that_runs_out_of_memory_is_at_the_limit():
    code = "import jsonschema_rs; jsonschema_rs.validator_for({'enum': ['x' * 2**26] * 64})"

    async def scenario(pool):
        with pytest.raises(LimitError, match="512 MB of memory"):
            await pool.run(exec, code)

    with_pool(scenario)


@pytest.mark.parametrize("program", ["/no/such/python", "/bin/false"])
def test_a_start_that_fails_loses_no_slot(program):
    async def scenario(pool):
        with patch.object(sys, "executable", program):
            for _ in range(3):
                with pytest.raises(SandboxError, match="did not start"):
                    await pool.run(len, "")

    with_pool(scenario)


def test_a_stopped_process_is_replaced():
    async def scenario(pool):
        os.kill(await pool.run(os.getpid), signal.SIGSTOP)
        limits = {"STALL_TIMEOUT_S": 0.1, "STALL_TIMEOUT_PER_CPU_S": 0}
        with pytest.raises(SandboxError, match="no answer"), patch.multiple(pool_module, **limits):
            await pool.run(len, "")

    with_pool(scenario)


def test_a_long_job_is_killed_when_its_caller_leaves(monkeypatch):
    monkeypatch.setattr(pool_module, "ABANDONED_JOB_GRACE_S", 0)

    async def scenario(pool):
        pid = await pool.run(os.getpid)
        job = asyncio.create_task(pool.run(time.sleep, 600))
        await asyncio.sleep(0.01)
        job.cancel()
        assert await pool.run(os.getpid) != pid and not psutil.pid_exists(pid)

    with_pool(scenario)


class HeldPool:
    """Its one process answers only while `is_open` is set."""

    def __init__(self, *_):
        self.semaphore, self.is_open, self.jobs = FairSemaphore(1), asyncio.Event(), []

    async def run(self, function, key, spec):
        async with self.semaphore.take():
            await self.is_open.wait()
            self.jobs.append(spec.subject.text)
            return Compiled(key, b"", None, ())


def compiler_over(quick, slow):
    with patch.object(compiler_module, "SandboxPool", side_effect=[quick, slow]):
        return Compiler(IngressSettings(), Mock())


async def send(compiler, tenant_id, *texts):
    """Starts a compile of each text for one API key, and lets them reach the pool."""

    async def compile(text):
        REQUEST_CONTEXT.set(RequestContext(Tenant("key", tenant_id)))
        return await compiler.compile(GrammarSpec(Format("regex", text, "p"), "spaced", False))

    tasks = [asyncio.create_task(compile(text)) for text in texts]
    for _ in range(10):
        await asyncio.sleep(0)
    return tasks


def test_a_crash_is_not_remembered():
    async def scenario():
        answers = [SandboxError("a process died"), Compiled("key", b"", None, ())]
        compiler = compiler_over(Mock(run=AsyncMock(side_effect=answers)), Mock())
        (first,), (second,) = await send(compiler, 0, "a"), await send(compiler, 0, "a")
        assert [first.exception(), second.result()[0]] == answers

    asyncio.run(scenario())


def test_a_keys_backlog_is_bounded_and_ends_with_its_clients(monkeypatch):
    monkeypatch.setattr(compiler_module, "MAX_COMPILES_PER_TENANT", 3)

    async def scenario():
        compiler = compiler_over(pool := HeldPool(), Mock())
        *leaving, joined, refused = await send(compiler, 0, *"abc", "c", "d")
        with pytest.raises(ApiError, match="3 new schemas") as refusal:
            await refused
        assert refusal.value.status == 429
        others = await send(compiler, 1, "e")
        for task in leaving:
            task.cancel()
        await asyncio.wait(leaving)
        later = await send(compiler, 0, "f")
        pool.is_open.set()
        await asyncio.gather(joined, *others, *later)
        assert sorted(pool.jobs) == ["c", "e", "f"]

    asyncio.run(scenario())


def test_a_key_never_gets_anothers_429_for_the_same_schema():
    async def scenario():
        is_over = asyncio.Event()

        async def too_slow(*_):
            await is_over.wait()
            raise LimitError

        compiler = compiler_over(Mock(run=too_slow), slow := HeldPool())
        *flood, refused = await send(compiler, 0, *"abcdefghi")
        (other,) = await send(compiler, 1, "i")
        is_over.set()
        with pytest.raises(ApiError, match="7 schemas"):
            await refused
        slow.is_open.set()
        await asyncio.gather(other, *flood)
        assert slow.jobs.index("i") == 2

    asyncio.run(scenario())
