"""Keeps the account of what each tenant has used, and leases the rest to ingress replicas.

Rates follow the generic cell rate algorithm (GCRA). Usage is kept as a *debt*: the seconds in which
the allowed rate would pay it off. A tenant is at its limit when it owes a minute.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import floor, inf
from typing import NamedTuple

from deployments.tenancy.api_keys import Limits

MINUTE_S = 60
LEASE_TTL_S = 3  # An ingress replica that has not synced for this long loses its lease.


class RateDebt(NamedTuple):
    requests_s: float = 0
    tokens_s: float = 0

    def after(
        self, elapsed_s: float, limits: Limits, requests: int = 0, tokens: int = 0
    ) -> "RateDebt":
        """The debt once that time has passed, and those requests and tokens have been used."""
        return RateDebt(
            max(0, self.requests_s - elapsed_s) + _cost_s(requests, limits.requests_per_minute),
            max(0, self.tokens_s - elapsed_s) + _cost_s(tokens, limits.tokens_per_minute),
        )


def _cost_s(amount: int, per_minute: int | None) -> float:
    return MINUTE_S * amount / per_minute if per_minute else 0


def requests_left(debt: RateDebt, limits: Limits) -> float:
    if not (per_minute := limits.requests_per_minute):
        return inf
    return floor(round(per_minute * (1 - debt.requests_s / MINUTE_S), 6))


class UsageReport(NamedTuple):
    """What one ingress replica tells the coordinator about one tenant."""

    limits: Limits
    requests: int  # admitted since the last report
    tokens: int  # used since the last report
    ongoing: int
    waiting: int  # requests that wait for a larger lease
    debt: RateDebt  # as the replica last knew it. A new coordinator starts from this.
    is_idle: bool  # if so, the replica gives up its lease


class QuotaLease(NamedTuple):
    """What an ingress replica may admit without asking. It replaces the previous lease."""

    requests: float = 0  # new requests
    slots: float = 0  # requests that may be ongoing at once
    debt: RateDebt = RateDebt()
    holders: int = 1  # ingress replicas that have a lease for this tenant


class _LeaseHolder(NamedTuple):
    synced_at: float
    ongoing: int
    waiting: int
    lease: QuotaLease
    # The larger of its last two leases, because it uses the old one until the new one arrives.
    committed: QuotaLease


def _lease_size(
    quota: float, *, need: int, others_need: int, others_committed: float, holders: int
) -> float:
    """A holder's need, plus an even part of what nobody needs, but nothing that others hold."""
    if quota == inf:
        return inf
    spare = max(0, quota - need - others_need) // holders
    return max(0, min(need + spare, quota - others_committed))


@dataclass
class _Account:
    limits: Limits
    debt: RateDebt
    updated_at: float
    holders: dict[str, _LeaseHolder] = field(default_factory=dict)  # by ingress replica

    def spend(self, now: float, requests: int, tokens: int) -> None:
        self.debt = self.debt.after(now - self.updated_at, self.limits, requests, tokens)
        self.updated_at = now

    def renew_lease(self, now: float, replica: str, report: UsageReport) -> QuotaLease:
        previous = self.holders.pop(replica, None)
        if report.is_idle:
            return QuotaLease(debt=self.debt)
        self.holders = {
            name: holder
            for name, holder in self.holders.items()
            if now - holder.synced_at < LEASE_TTL_S
        }
        others = self.holders.values()
        holders = len(others) + 1
        requests = _lease_size(
            requests_left(self.debt, self.limits),
            need=report.waiting,
            others_need=sum(other.waiting for other in others),
            others_committed=sum(other.committed.requests for other in others),
            holders=holders,
        )
        slots = _lease_size(
            self.limits.concurrent_requests or inf,
            need=report.ongoing + report.waiting,
            others_need=sum(other.ongoing + other.waiting for other in others),
            others_committed=sum(max(other.committed.slots, other.ongoing) for other in others),
            holders=holders,
        )
        lease = QuotaLease(requests, slots, self.debt, holders)
        old = previous.lease if previous else QuotaLease()
        committed = QuotaLease(max(requests, old.requests - report.requests), max(slots, old.slots))
        self.holders[replica] = _LeaseHolder(now, report.ongoing, report.waiting, lease, committed)
        return lease


class RateLimitCoordinator:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._accounts: dict[str, _Account] = {}

    def sync(self, replica: str, reports: Mapping[str, UsageReport]) -> dict[str, QuotaLease]:
        """Counts an ingress replica's usage, and renews its leases. Both are by tenant name."""
        now, leases = self._clock(), {}
        for name, report in reports.items():
            account = self._accounts.setdefault(name, _Account(report.limits, report.debt, now))
            account.limits = report.limits
            account.spend(now, report.requests, report.tokens)
            leases[name] = account.renew_lease(now, replica, report)
        return leases

    def charge(self, name: str, tokens: int) -> None:
        """Counts an aborted generation's tokens, which only the model's replica knows."""
        if account := self._accounts.get(name):
            account.spend(self._clock(), requests=0, tokens=tokens)
