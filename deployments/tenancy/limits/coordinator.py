"""The one place that knows what each key has used. It lends ingress replicas parts of the rest.

A rate is kept as a *debt*: the seconds that the rate needs to pay for what was used. A key may
run up a minute of it.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import floor, inf
from typing import NamedTuple

from deployments.tenancy.api_keys import Limits

MINUTE = 60
SILENCE = 3  # seconds after which an ingress replica is taken for dead, and its grant is free


class Debts(NamedTuple):
    requests: float = 0
    tokens: float = 0

    def after(self, seconds: float, limits: Limits, requests: int = 0, tokens: int = 0) -> "Debts":
        return Debts(
            max(0, self.requests - seconds) + _cost(requests, limits.requests_per_minute),
            max(0, self.tokens - seconds) + _cost(tokens, limits.tokens_per_minute),
        )


def _cost(amount: int, per_minute: int | None) -> float:
    return MINUTE * amount / per_minute if per_minute else 0


def requests_left(debts: Debts, limits: Limits) -> float:
    if not (per_minute := limits.requests_per_minute):
        return inf
    return floor(round(per_minute * (1 - debts.requests / MINUTE), 6))


class Report(NamedTuple):
    """One key at one ingress replica."""

    limits: Limits
    requests: int  # admitted since its last report
    tokens: int
    ongoing: int
    waiting: int  # for a larger grant
    debts: Debts  # as last heard, from which a new ledger goes on
    is_last: bool  # the key is idle there, and its grant is free


class QuotaLease(NamedTuple):
    """What an ingress replica may do on its own. It replaces the grant before."""

    requests: float = 0  # to admit
    slots: float = 0  # to have ongoing
    debts: Debts = Debts()
    holders: int = 1  # ingress replicas that serve the key


class _Holder(NamedTuple):
    heard_at: float
    ongoing: int
    waiting: int
    grant: QuotaLease
    held: QuotaLease  # it spends its old grant until the new one arrives, so the larger of the two


@dataclass
class _Account:
    limits: Limits
    debts: Debts
    updated_at: float
    holders: dict[str, _Holder] = field(default_factory=dict)

    def spend(self, now: float, requests: int, tokens: int) -> None:
        self.debts = self.debts.after(now - self.updated_at, self.limits, requests, tokens)
        self.updated_at = now

    def grant(self, now: float, replica: str, report: Report) -> QuotaLease:
        """What the replica needs, and an even part of what none needs, if no other holds it."""
        before = self.holders.pop(replica, None)
        if report.is_last:
            return QuotaLease(debts=self.debts)
        self.holders = {name: h for name, h in self.holders.items() if now - h.heard_at < SILENCE}
        others = self.holders.values()
        holders = len(others) + 1

        def part(whole: float, need: int, their_need: int, theirs: float) -> float:
            if whole == inf:
                return inf
            spare = max(0, whole - need - their_need) // holders
            return max(0, min(need + spare, whole - theirs))

        requests = part(
            requests_left(self.debts, self.limits),
            report.waiting,
            sum(other.waiting for other in others),
            sum(other.held.requests for other in others),
        )
        slots = part(
            self.limits.concurrent_requests or inf,
            report.ongoing + report.waiting,
            sum(other.ongoing + other.waiting for other in others),
            sum(max(other.held.slots, other.ongoing) for other in others),
        )
        grant = QuotaLease(requests, slots, self.debts, holders)
        old = before.grant if before else QuotaLease()
        held = QuotaLease(max(requests, old.requests - report.requests), max(slots, old.slots))
        self.holders[replica] = _Holder(now, report.ongoing, report.waiting, grant, held)
        return grant


class RateLimitCoordinator:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._accounts: dict[str, _Account] = {}

    def settle(self, replica: str, reports: Mapping[str, Report]) -> dict[str, QuotaLease]:
        """Both are by the key's name."""
        now, grants = self._clock(), {}
        for name, report in reports.items():
            account = self._accounts.setdefault(name, _Account(report.limits, report.debts, now))
            account.limits = report.limits
            account.spend(now, report.requests, report.tokens)
            grants[name] = account.grant(now, replica, report)
        return grants

    def charge(self, name: str, tokens: int) -> None:
        """For a generation that was broken off, whose length only the model's replica knows."""
        if account := self._accounts.get(name):
            account.spend(self._clock(), 0, tokens)
