"""Tunes Python's cycle collector for a process that has many requests in flight."""

import gc

# At Python 3.11's default of 700, one collection after another scans the same live requests.
ALLOCATIONS_PER_COLLECTION = 10_000


def raise_gc_threshold() -> None:
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
