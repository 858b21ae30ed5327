"""Python's cycle collector, for a process that has many requests in flight."""

import gc

NEW_OBJECTS = 10_000  # between collections; at Python 3.11's 700, each walks the same live requests


def collect_less_often() -> None:
    gc.set_threshold(NEW_OBJECTS)
