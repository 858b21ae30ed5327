"""Enforces tenants' limits at one ingress replica, within the leases from the coordinator."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from math import ceil, inf

from deployments.protocol.errors import ApiError
from deployments.support.tracebacks import describe
from deployments.tenancy.api_keys import Limits
from deployments.tenancy.limits.coordinator import (
    MINUTE_S,
    QuotaLease,
    RateDebt,
    RateLimitCoordinator,
    UsageReport,
    requests_left,
)

logger = logging.getLogger("ray.serve")

SYNC_PERIOD_S = 0.1
MAX_SYNCS_WAITED = 5  # that a request waits, while other ingress replicas give up unused quota
IDLE_AFTER_S = 60  # A tenant with no request for this long is no longer synced.

# Calls the remote `RateLimitCoordinator.sync`. It raises ConnectionError if no answer comes.
SyncLeases = Callable[[str, Mapping[str, UsageReport]], Awaitable[Mapping[str, QuotaLease]]]


class _TenantQuota:
    """One tenant's lease, and its usage at this ingress replica."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits
        self.lease, self.leased_at, self.used_at = QuotaLease(), 0.0, -inf
        self.requests = self.tokens = 0  # not yet counted by the coordinator
        self.ongoing = self.waiting = 0

    @property
    def has_room(self) -> bool:
        return self.requests < self.lease.requests and self.ongoing < self.lease.slots

    def is_idle(self, now: float) -> bool:
        return not self.ongoing and now - self.used_at > IDLE_AFTER_S

    def debt(self, now: float, requests: int = 0, tokens: int = 0) -> RateDebt:
        return self.lease.debt.after(now - self.leased_at, self.limits, requests, tokens)

    def check_limits(self, now: float) -> None:
        """Raises ApiError if the tenant is at a limit, so that a larger lease would not help."""
        limits, debt = self.limits, self.debt(now, self.requests, self.tokens)
        waits = {}  # by each limit that is reached, the seconds until it no longer is
        if debt.tokens_s >= MINUTE_S:
            waits["tokens_per_minute"] = debt.tokens_s - MINUTE_S
        if requests_left(debt, limits) < 1:
            waits["requests_per_minute"] = debt.after(0, limits, requests=1).requests_s - MINUTE_S
        if self.ongoing >= (limits.concurrent_requests or inf):
            waits["concurrent_requests"] = 0
        if waits:
            longest = max(waits, key=lambda limit: waits[limit])
            raise self.refusal(longest, waits[longest])

    def refusal(self, limit: str, seconds: float = 0) -> ApiError:
        wait = max(1, ceil(seconds))
        message = (
            f"The key {self.name!r} is at its limit of {getattr(self.limits, limit)} "
            f"{limit.replace('_', ' ')}. Try again in {wait} s."
        )
        error = ApiError("rate_limit_exceeded", message, facts={"limit": limit})
        error.headers = {"Retry-After": str(wait)}
        return error

    def report(self, now: float) -> UsageReport:
        return UsageReport(
            self.limits,
            requests=self.requests,
            tokens=self.tokens,
            ongoing=self.ongoing,
            waiting=self.waiting,
            debt=self.debt(now),
            is_idle=self.is_idle(now),
        )

    def renew(self, lease: QuotaLease, report: UsageReport, now: float) -> None:
        self.lease, self.leased_at = lease, now
        self.requests -= report.requests
        self.tokens -= report.tokens


class Limiter:
    """A request makes no remote call. A background task syncs all active tenants at once."""

    def __init__(
        self,
        limits: Mapping[str, Limits],
        sync: SyncLeases,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._quotas = {name: _TenantQuota(name, each) for name, each in limits.items()}
        self._sync, self._clock, self._id = sync, clock, secrets.token_hex(8)
        self._active: dict[str, _TenantQuota] = {}
        self._has_active, self._synced = asyncio.Event(), asyncio.Event()
        self._fallback: RateLimitCoordinator | None = None
        self._sync_task = asyncio.create_task(self._sync_forever())

    async def admit(self, name: str) -> None:
        """Raises ApiError at a limit. Otherwise the caller must call `release` later."""
        quota = self._active[name] = self._quotas[name]
        quota.used_at = self._clock()
        self._has_active.set()
        quota.check_limits(self._clock())
        syncs_waited = 0
        while not quota.has_room:
            syncs_waited += 1
            if syncs_waited > MAX_SYNCS_WAITED:
                lacks_slot = quota.ongoing >= quota.lease.slots
                raise quota.refusal("concurrent_requests" if lacks_slot else "requests_per_minute")
            quota.waiting += 1
            try:
                await self._synced.wait()
            finally:
                quota.waiting -= 1
            quota.check_limits(self._clock())
        quota.requests += 1
        quota.ongoing += 1

    def release(self, name: str, tokens: int) -> None:
        quota = self._quotas[name]
        quota.ongoing -= 1
        quota.tokens += tokens
        quota.used_at = self._clock()

    def close(self) -> None:
        self._sync_task.cancel()

    async def _sync_forever(self) -> None:
        while await self._has_active.wait():
            reports = {name: each.report(self._clock()) for name, each in self._active.items()}
            leases, now = await self._fetch_leases(reports), self._clock()
            for name, lease in leases.items():
                quota = self._active[name]
                quota.renew(lease, reports[name], now)
                if reports[name].is_idle and quota.is_idle(now):
                    del self._active[name]
            if not self._active:
                self._has_active.clear()
            self._synced.set()
            self._synced.clear()
            await asyncio.sleep(SYNC_PERIOD_S)

    async def _fetch_leases(self, reports: Mapping[str, UsageReport]) -> Mapping[str, QuotaLease]:
        try:
            leases = await self._sync(self._id, reports)
        except Exception as failure:  # If this task ended, requests would wait for it for ever.
            if not (isinstance(failure, ConnectionError) or self._fallback):
                logger.error("Syncing rate limits failed with %s", describe(failure))
            return self._fallback_leases(reports)
        self._fallback = None
        return leases

    def _fallback_leases(self, reports: Mapping[str, UsageReport]) -> Mapping[str, QuotaLease]:
        """While the coordinator is down, a local one enforces an even part of each limit."""
        if not self._fallback:
            logger.warning("The rate limit coordinator is down. Each limit is split evenly.")
            self._fallback = RateLimitCoordinator(self._clock)
        leases = {}
        for name, report in reports.items():
            holders = self._quotas[name].lease.holders
            part = Limits(*(ceil(limit / holders) if limit else None for limit in report.limits))
            answer = self._fallback.sync(self._id, {name: report._replace(limits=part)})
            leases[name] = answer[name]._replace(holders=holders)
        return leases
