"""`strictserve batch`: runs a job until it is done or a signal comes, and says how it went."""

import argparse
import asyncio
import resource
import signal
import sqlite3
import sys
from contextlib import nullcontext
from functools import partial

from deployments.batch.errors import JobError
from deployments.batch.job import Job
from deployments.cli.batch_service import own_service
from deployments.ingress.keys import read_keys

ALL_SUCCEEDED, SOME_FAILED, STOPPED = 0, 1, 2
SPARE_FILES = 64  # beside the connections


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
        server=partial(own_service, arguments) if url is None else lambda _: nullcontext(url),
        key=keys[0].secret if keys else None,
        max_concurrency=_allow_connections(arguments.max_concurrency),
        patience=arguments.patience,
        retry_failed=arguments.retry_failed,
    )
    status, tally = asyncio.run(_run(job)), job.tally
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
        print(f"strictserve: {error}", file=sys.stderr)
    return status


def _allow_connections(wanted: int) -> int:
    """Raises the limit on open files, often 1,024. Returns how many connections fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + SPARE_FILES
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return max(allowed - SPARE_FILES, 1)
