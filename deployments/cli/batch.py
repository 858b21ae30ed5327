"""`strictserve batch`: runs a job until it ends or a signal arrives, and prints its summary."""

import argparse
import asyncio
import pickle
import resource
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

import uvloop

from deployments.jobs.batch.errors import JobError
from deployments.jobs.batch.job import BatchJob
from deployments.tenancy.api_keys import read_keys

EXIT_ALL_SUCCEEDED, EXIT_SOME_FAILED, EXIT_STOPPED = 0, 1, 2
SPARE_FILE_DESCRIPTORS = 64  # For the files that a job opens besides its connections.
_SQLITE_ERROR_PREFIX = (
    "cannot write the temporary file of rows, in SQLITE_TMPDIR, TMPDIR or /var/tmp: "
)


def run_batch(arguments: argparse.Namespace) -> int:
    """Runs the subcommand, and returns one of the exit statuses that docs/batch.md lists."""
    try:
        job = build_batch_job(arguments, arguments.input_path, arguments.output_path)
    except ValueError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return EXIT_STOPPED
    stop_status = run_until_signal(job.run())
    progress = job.progress
    if stop_status:
        if progress.succeeded or progress.failed:
            print(progress.summary(), file=sys.stderr)
            print("Run it again to do the rest.", file=sys.stderr)
        return stop_status
    print(progress.summary(), file=sys.stderr)
    return EXIT_SOME_FAILED if progress.failed or progress.failed_before else EXIT_ALL_SUCCEEDED


def build_batch_job(arguments: argparse.Namespace, input_path: str, output_path: Path) -> BatchJob:
    """Applies the flags that all jobs share. Raises ValueError if the API keys are malformed."""
    keys = read_keys(arguments.api_key_file)

    def provide_server(model_of_rows: str) -> AbstractAsyncContextManager[str]:
        if arguments.url is None:
            return _start_own_service(arguments, model_of_rows)
        return nullcontext(arguments.url)

    return BatchJob(
        input_path=input_path,
        output_path=output_path,
        provide_server=provide_server,
        api_key=keys[0].secret if keys else None,
        max_concurrency=_raise_open_file_limit(arguments.max_concurrency),
        patience_s=arguments.patience,
        retry_failed=arguments.retry_failed,
        redo_changed=arguments.redo_changed,
    )


def run_until_signal(job: Coroutine[None, None, None]) -> int:
    """Runs a job. Returns 0 if it finished, and the exit status if it was stopped early."""
    return uvloop.run(_await_until_signal(job))


async def _await_until_signal(job: Coroutine[None, None, None]) -> int:
    task, status = asyncio.create_task(job), 0

    def stop(signal_number: int) -> None:
        nonlocal status
        status = 128 + signal_number
        task.cancel()

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A signal that the process was started to ignore, as by nohup, stays ignored.
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal_number, stop, signal_number)
    try:
        await task
    except* asyncio.CancelledError:
        print("Interrupted.", file=sys.stderr)
    except* (JobError, OSError, sqlite3.Error) as errors:
        status, error = EXIT_STOPPED, errors.exceptions[0]
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        prefix = _SQLITE_ERROR_PREFIX if isinstance(error, sqlite3.Error) else ""
        print(f"strictserve: {prefix}{error}", file=sys.stderr)
    return status


@asynccontextmanager
async def _start_own_service(
    arguments: argparse.Namespace, model_of_rows: str
) -> AsyncIterator[str]:
    """Starts the service in a child process that runs batch_service.py, and yields its URL.

    The child removes the service when the job's end of their socket closes.
    """
    if not arguments.model and model_of_rows not in dict(arguments.adapter):
        arguments.model = model_of_rows
    job_socket, service_socket = socket.socketpair()
    command = [sys.executable, "-P", "-m", "deployments.cli.batch_service"]
    with service_socket:
        process = await asyncio.create_subprocess_exec(
            *command,
            str(service_socket.fileno()),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[service_socket.fileno()],
            start_new_session=True,  # Ctrl-C must reach only the job, which stops sending first.
        )
    reader, writer = await asyncio.open_connection(sock=job_socket)
    try:
        writer.write(pickle.dumps(arguments))
        if not (url := (await reader.readline()).decode().strip()):
            raise JobError("the service did not start")
        yield url
    finally:
        writer.close()
        await process.wait()


def _raise_open_file_limit(max_connections: int) -> int:
    """Raises the limit on open files, which is often 1,024. Returns how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = max_connections + SPARE_FILE_DESCRIPTORS
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return max(allowed - SPARE_FILE_DESCRIPTORS, 1)
