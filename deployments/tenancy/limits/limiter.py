"""Holds keys to their limits at one ingress replica, within what the ledger has granted it."""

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
    MINUTE,
    Debts,
    QuotaLease,
    RateLimitCoordinator,
    Report,
    requests_left,
)

logger = logging.getLogger("ray.serve")

PERIOD = 0.1  # seconds between reports to the ledger
ROUNDS = 5  # that a request waits for other ingress replicas to give back what they do not use
IDLE = 60  # seconds after its last request for which a key is still reported

# `RateLimitCoordinator.settle`, from afar. It raises ConnectionError if no answer comes.
Settle = Callable[[str, Mapping[str, Report]], Awaitable[Mapping[str, QuotaLease]]]


class _Allowance:
    """One name's part of its limits."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits
        self.grant, self.granted_at, self.used_at = QuotaLease(), 0.0, -inf
        self.requests = self.tokens = 0  # which the ledger has not counted yet
        self.ongoing = self.waiting = 0

    @property
    def has_room(self) -> bool:
        return self.requests < self.grant.requests and self.ongoing < self.grant.slots

    def is_idle(self, now: float) -> bool:
        return not self.ongoing and now - self.used_at > IDLE

    def debts(self, now: float, requests: int = 0, tokens: int = 0) -> Debts:
        return self.grant.debts.after(now - self.granted_at, self.limits, requests, tokens)

    def check(self, now: float) -> None:
        """Refuses if no grant could help."""
        limits, debts = self.limits, self.debts(now, self.requests, self.tokens)
        waits = {}
        if debts.tokens >= MINUTE:
            waits["tokens_per_minute"] = debts.tokens - MINUTE
        if requests_left(debts, limits) < 1:
            waits["requests_per_minute"] = debts.after(0, limits, requests=1).requests - MINUTE
        if self.ongoing >= (limits.concurrent_requests or inf):
            waits["concurrent_requests"] = 0
        if waits:
            raise self.refusal(*max(waits.items(), key=lambda each: each[1]))

    def refusal(self, limit: str, seconds: float = 0) -> ApiError:
        wait = max(1, ceil(seconds))
        message = (
            f"The key {self.name!r} is at its limit of {getattr(self.limits, limit)} "
            f"{limit.replace('_', ' ')}. Try again in {wait} s."
        )
        error = ApiError("rate_limit_exceeded", message, facts={"limit": limit})
        error.headers = {"Retry-After": str(wait)}
        return error

    def report(self, now: float) -> Report:
        counts = self.requests, self.tokens, self.ongoing, self.waiting
        return Report(self.limits, *counts, self.debts(now), self.is_idle(now))

    def accept(self, grant: QuotaLease, report: Report, now: float) -> None:
        self.grant, self.granted_at = grant, now
        self.requests -= report.requests
        self.tokens -= report.tokens


class Limiter:
    """A request costs no call: all keys in use are settled together, in the background."""

    def __init__(
        self,
        limits: Mapping[str, Limits],
        settle: Settle,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._allowances = {name: _Allowance(name, each) for name, each in limits.items()}
        self._settle, self._clock, self._id = settle, clock, secrets.token_hex(8)
        self._in_use: dict[str, _Allowance] = {}
        self._has_work, self._has_settled = asyncio.Event(), asyncio.Event()
        self._stand_in: RateLimitCoordinator | None = None
        self._settling = asyncio.create_task(self._keep_settling())

    async def admit(self, name: str) -> None:
        """Raises ApiError. If it does not, `release` must follow."""
        allowance = self._in_use[name] = self._allowances[name]
        allowance.used_at = self._clock()
        self._has_work.set()
        allowance.check(self._clock())
        rounds = 0
        while not allowance.has_room:
            if (rounds := rounds + 1) > ROUNDS:
                lacks_slot = allowance.ongoing >= allowance.grant.slots
                raise allowance.refusal(
                    "concurrent_requests" if lacks_slot else "requests_per_minute"
                )
            allowance.waiting += 1
            try:
                await self._has_settled.wait()
            finally:
                allowance.waiting -= 1
            allowance.check(self._clock())
        allowance.requests += 1
        allowance.ongoing += 1

    def release(self, name: str, tokens: int) -> None:
        allowance = self._allowances[name]
        allowance.ongoing -= 1
        allowance.tokens += tokens
        allowance.used_at = self._clock()

    def close(self) -> None:
        self._settling.cancel()

    async def _keep_settling(self) -> None:
        while await self._has_work.wait():
            reports = {name: each.report(self._clock()) for name, each in self._in_use.items()}
            grants, now = await self._grants(reports), self._clock()
            for name, grant in grants.items():
                allowance = self._in_use[name]
                allowance.accept(grant, reports[name], now)
                if reports[name].is_last and allowance.is_idle(now):
                    del self._in_use[name]
            if not self._in_use:
                self._has_work.clear()
            self._has_settled.set()
            self._has_settled.clear()
            await asyncio.sleep(PERIOD)

    async def _grants(self, reports: Mapping[str, Report]) -> Mapping[str, QuotaLease]:
        try:
            grants = await self._settle(self._id, reports)
        except Exception as failure:  # If this task ended, requests would wait for it for ever.
            if not (isinstance(failure, ConnectionError) or self._stand_in):
                logger.error("Asking the ledger failed with %s", describe(failure))
            return self._grants_alone(reports)
        self._stand_in = None
        return grants

    def _grants_alone(self, reports: Mapping[str, Report]) -> Mapping[str, QuotaLease]:
        if not self._stand_in:
            logger.warning("The ledger does not answer. Ingress replicas split each limit evenly.")
            self._stand_in = RateLimitCoordinator(self._clock)
        grants = {}
        for name, report in reports.items():
            holders = self._allowances[name].grant.holders
            part = Limits(*(limit and ceil(limit / holders) for limit in report.limits))
            answer = self._stand_in.settle(self._id, {name: report._replace(limits=part)})
            grants[name] = answer[name]._replace(holders=holders)
        return grants
