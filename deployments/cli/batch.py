"""`strictserve batch`: runs a job until it is done or a signal comes, and says how it went."""

import argparse
import asyncio
import pickle
import resource
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import uvloop

from deployments.jobs.batch.errors import JobError
from deployments.jobs.batch.job import Job
from deployments.tenancy.api_keys import read_keys

ALL_SUCCEEDED, SOME_FAILED, STOPPED = 0, 1, 2
SPARE_FILES = 64  # beside the connections
_LEDGER_FILE = "cannot write the temporary file of rows, in SQLITE_TMPDIR, TMPDIR or /var/tmp: "


def batch(arguments: argparse.Namespace) -> int:
    try:
        keys = read_keys(arguments.api_key_file)
    except ValueError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return STOPPED
    url = arguments.url
    job = Job(
        arguments.source,
        arguments.target,
        server=partial(_own_service, arguments) if url is None else lambda _: nullcontext(url),
        key=keys[0].secret if keys else None,
        max_concurrency=_allow_connections(arguments.max_concurrency),
        patience=arguments.patience,
        retry_failed=arguments.retry_failed,
        redo_changed=arguments.redo_changed,
    )
    status, tally = uvloop.run(_run(job)), job.tally
    if not status or tally.succeeded or tally.failed:
        print(tally.summary(), file=sys.stderr)
        if status:
            print("Run it again to do the rest.", file=sys.stderr)
    return status or (SOME_FAILED if tally.failed or tally.failed_before else ALL_SUCCEEDED)


async def _run(job: Job) -> int:
    """0 if every row has its line."""
    running, status = asyncio.create_task(job.run()), 0

    def stop(number: int) -> None:
        nonlocal status
        status = 128 + number
        running.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        await running
    except* asyncio.CancelledError:
        print("Interrupted.", file=sys.stderr)
    except* (JobError, OSError, sqlite3.Error) as errors:
        status, error = STOPPED, errors.exceptions[0]
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        place = _LEDGER_FILE if isinstance(error, sqlite3.Error) else ""
        print(f"strictserve: {place}{error}", file=sys.stderr)
    return status


@asynccontextmanager
async def _own_service(arguments: argparse.Namespace, rows_model: str) -> AsyncIterator[str]:
    """Gives the URL. batch_service.py is the other side."""
    if not arguments.model and rows_model not in dict(arguments.adapter):
        arguments.model = rows_model
    ours, theirs = socket.socketpair()
    with theirs:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "deployments.cli.batch_service", str(theirs.fileno())),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the job, which stops sending first
        )
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        writer.write(pickle.dumps(arguments))
        if not (url := (await reader.readline()).decode().strip()):
            raise JobError("the service did not start")
        yield url
    finally:
        writer.close()
        await process.wait()


def _allow_connections(wanted: int) -> int:
    """Raises the limit on open files, often 1,024. Returns how many connections fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + SPARE_FILES
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return max(allowed - SPARE_FILES, 1)
