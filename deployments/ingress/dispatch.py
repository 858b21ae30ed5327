"""One call to a replica, with Ray's failures turned into ours."""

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


@asynccontextmanager
async def finishing_by(deadline: float) -> AsyncIterator[None]:
    """Holds the ingress's own work to a request's deadline, as `dispatch` holds a replica's."""
    try:
        async with asyncio.timeout_at(deadline):
            yield
    except TimeoutError:
        raise _too_late() from None


def _too_late() -> ApiError:
    return ApiError("deadline_exceeded", "The request did not finish in time.")


async def ask(method: DeploymentHandle, *arguments: Any, patience: float) -> Any:
    """Calls a method that has one answer, and waits so many seconds for a replica to take it."""
    admit_by = asyncio.get_running_loop().time() + patience
    batches = dispatch(method, *arguments, admit_by=admit_by, deadline=admit_by + patience)
    async with aclosing(batches):
        ((answer,),) = [batch async for batch in batches]
    return answer


async def dispatch(
    method: DeploymentHandle, *arguments: Any, admit_by: float, deadline: float
) -> AsyncGenerator[list[Any], None]:
    """The times are the event loop's. Closing the generator cancels the call."""
    call = method.remote(*arguments)
    limit = min(admit_by, deadline)
    try:
        async with asyncio.timeout_at(limit):
            await call._fetch_future_result_async()  # Serve has no public way to see it accepted
        limit = deadline
        while True:
            async with asyncio.timeout_at(limit):
                events = await anext(call, None)
            if events is None:
                return
            if isinstance(events[0], ApiError):
                raise events[0]
            yield events
    except TimeoutError:
        if limit == deadline:
            raise _too_late() from None
        raise ApiError("no_replica", "No replica took the request in time. Try again.") from None
    except RayTaskError:
        raise
    except BackPressureError:
        raise ApiError("overloaded", "The model's queue is full. Try again.") from None
    except DeploymentUnavailableError:
        raise ApiError("no_replica", "The model failed to start.") from None
    except (RayActorError, RequestCancelledError):
        raise ApiError("replica_lost", "The replica was lost. Try again.") from None
    finally:
        call.cancel()
