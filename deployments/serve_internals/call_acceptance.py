"""Tells when a replica has accepted a call, so that the time in the queue can have its own limit.

Serve's public API shows only a call's results, and the first of those may come much later.

Upstream: `_DeploymentResponseBase._fetch_future_result_async` in `ray/serve/handle.py`.
"""

from ray.serve.handle import DeploymentResponseGenerator


async def wait_until_accepted(call: DeploymentResponseGenerator) -> None:
    await call._fetch_future_result_async()
