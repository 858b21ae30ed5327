"""Calls a method of a model's replica within deadlines, and turns Ray's errors into ApiErrors."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import (
    BackPressureError,
    DeploymentUnavailableError,
    RequestCancelledError,
)
from ray.serve.handle import DeploymentHandle

from deployments.protocol.errors import ApiError
from deployments.serve_internals.call_acceptance import wait_until_accepted


@asynccontextmanager
async def enforce_deadline(deadline: float) -> AsyncIterator[None]:
    """Applies a request's deadline to work in the ingress, as `dispatch` does for a replica."""
    try:
        async with asyncio.timeout_at(deadline):
            yield
    except TimeoutError:
        raise _deadline_exceeded() from None


def _deadline_exceeded() -> ApiError:
    return ApiError("deadline_exceeded", "The request did not finish in time.")


async def ask(method: DeploymentHandle, *arguments: Any, timeout_s: float) -> Any:
    """Calls a method that has one answer. The timeout applies to queueing, and again after it."""
    admit_by = asyncio.get_running_loop().time() + timeout_s
    batches = dispatch(method, *arguments, admit_by=admit_by, deadline=admit_by + timeout_s)
    async with aclosing(batches):
        ((answer,),) = [batch async for batch in batches]
    return answer


async def dispatch(
    method: DeploymentHandle, *arguments: Any, admit_by: float, deadline: float
) -> AsyncGenerator[list[Any], None]:
    """Yields the call's batches of events. Closing the generator cancels the call.

    A replica must accept the call by `admit_by`, and finish it by `deadline`. Both are on the event
    loop's clock.
    """
    call = method.remote(*arguments)
    expires_at = min(admit_by, deadline)
    try:
        async with asyncio.timeout_at(expires_at):
            await wait_until_accepted(call)
        expires_at = deadline
        while True:
            async with asyncio.timeout_at(expires_at):
                events = await anext(call, None)
            if events is None:
                return
            if isinstance(events[0], ApiError):
                raise events[0]
            yield events
    except TimeoutError:
        if expires_at == deadline:
            raise _deadline_exceeded() from None
        raise ApiError("no_replica", "No replica took the request in time. Try again.") from None
    except RayTaskError:  # raised by the replica's code, and possibly also of a class below
        raise
    except BackPressureError:
        raise ApiError("overloaded", "The model's queue is full. Try again.") from None
    except DeploymentUnavailableError:
        raise ApiError("no_replica", "The model failed to start.") from None
    except (RayActorError, RequestCancelledError):
        raise ApiError("replica_lost", "The replica was lost. Try again.") from None
    finally:
        call.cancel()
