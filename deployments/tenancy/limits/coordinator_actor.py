"""Finds or starts the Ray actor that runs the `RateLimitCoordinator`.

The actor ends with the ingress replica that started it, and another replica then starts a new one.
It is not a Serve deployment, because the application builder never sees the keys, and so would have
to deploy it even where no key has a limit.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deployments.tenancy.limits.coordinator import QuotaLease, RateLimitCoordinator, UsageReport

SYNC_TIMEOUT_S = 1
START_TIMEOUT_S = 30


class CoordinatorActor:
    def __init__(self) -> None:
        self.name = f"strictserve-rate-limits-{serve.get_replica_context().app_name}"
        self._actor: Any = None

    async def start(self) -> None:
        with suppress(ConnectionError):
            await self.sync("", {}, START_TIMEOUT_S)

    async def sync(
        self, replica: str, reports: Mapping[str, UsageReport], timeout_s: float = SYNC_TIMEOUT_S
    ) -> Mapping[str, QuotaLease]:
        try:
            async with asyncio.timeout(timeout_s):
                if self._actor is None:
                    self._actor = await asyncio.to_thread(self._find_or_start)
                return await self._actor.sync.remote(replica, reports)
        except TimeoutError:
            raise ConnectionError from None
        except (RayError, ValueError):  # A ValueError means that it died during the look-up.
            self._actor = None
            raise ConnectionError from None

    def _find_or_start(self) -> Any:
        this_node = NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        actor = ray.remote(num_cpus=0, enable_task_events=False)(RateLimitCoordinator)
        return actor.options(
            name=self.name, get_if_exists=True, scheduling_strategy=this_node
        ).remote()
