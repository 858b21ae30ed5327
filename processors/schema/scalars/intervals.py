"""Intervals of exact decimals."""

from decimal import Decimal
from typing import NamedTuple


class Bound(NamedTuple):
    value: Decimal
    inclusive: bool

    def negated(self) -> "Bound":
        return Bound(self.value.copy_negate(), self.inclusive)


class Interval(NamedTuple):
    low: Bound | None
    high: Bound | None

    @property
    def is_empty(self) -> bool:
        if self.low is None or self.high is None:
            return False
        is_closed = self.low.inclusive and self.high.inclusive
        return self.low.value > self.high.value if is_closed else self.low.value >= self.high.value

    def holds(self, value: Decimal) -> bool:
        point = Bound(value, inclusive=True)
        return not (Interval(self.low, point).is_empty or Interval(point, self.high).is_empty)

    def negated(self) -> "Interval":
        return Interval(self.high and self.high.negated(), self.low and self.low.negated())
