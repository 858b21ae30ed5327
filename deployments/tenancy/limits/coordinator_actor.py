"""The ledger as a Ray actor. It ends with the ingress replica that started it, and any other
then starts the next. A Serve deployment would also run where no key has a limit: the builder
never sees the keys.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deployments.tenancy.limits.coordinator import QuotaLease, RateLimitCoordinator, Report

PATIENCE = 1  # seconds
START_PATIENCE = 30


class CoordinatorActor:
    def __init__(self) -> None:
        self.name = f"strictserve-ledger-{serve.get_replica_context().app_name}"
        self._actor: Any = None

    async def start(self) -> None:
        with suppress(ConnectionError):
            await self.settle("", {}, START_PATIENCE)

    async def settle(
        self, replica: str, reports: Mapping[str, Report], patience: float = PATIENCE
    ) -> Mapping[str, QuotaLease]:
        try:
            async with asyncio.timeout(patience):
                if self._actor is None:
                    self._actor = await asyncio.to_thread(self._find_or_start)
                return await self._actor.settle.remote(replica, reports)
        except TimeoutError:
            raise ConnectionError from None
        except (RayError, ValueError):  # the second, if it died while it was looked up
            self._actor = None
            raise ConnectionError from None

    def _find_or_start(self) -> Any:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(num_cpus=0, enable_task_events=False)(RateLimitCoordinator)
        return actor.options(name=self.name, get_if_exists=True, scheduling_strategy=here).remote()
