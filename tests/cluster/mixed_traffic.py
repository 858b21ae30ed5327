"""Good requests, bad ones and disconnects in every dialect, each judged as it ends."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import httpx

from tests.cluster.traffic.client import Client, Refused

HANG_S = 150
FAULTS = ("an invalid 200", "a 500", "a hang", "another fault")


class User(NamedTuple):
    headers: dict[str, str]
    excused: frozenset[str] = frozenset()  # error codes that are no fault for this one


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    features: Counter = field(default_factory=Counter)  # of valid replies
    faults: list[str] = field(default_factory=list)

    def add(self, other):
        self.outcomes += other.outcomes
        self.features += other.features
        self.faults += other.faults


def one_visit(http, served, seed, excused):
    """The seed decides all that is sent. `excused` has the error codes that are no fault."""
    client = Client(http, served, Random(seed))
    try:
        return Tally(Counter([client.visit()]), client.features)
    except Exception as fault:
        if isinstance(fault, Refused) and fault.code in excused:
            time.sleep(1)  # or a refused client would use up the seeds
            return Tally(Counter([fault.code]))
        return failure(fault, f"seed {seed}", client.question)


def failure(fault, where, question):
    if isinstance(fault, httpx.TimeoutException) or "deadline_exceeded" in str(fault):
        kind = "a hang"
    elif isinstance(fault, Refused) and fault.code == "internal_error":
        kind = "a 500"
    else:
        kind = next((each for each in FAULTS if str(fault).startswith(each)), FAULTS[-1])
    return Tally(Counter([kind]), faults=[f"{where}: {fault!r}\n    {str(question)[:1500]}"])


def mixed_traffic(url, users, served, seeds, excused=frozenset(), on_progress=lambda done: None):
    """Each user has one request out at a time. `on_progress` is told how many have ended."""
    tally, lock, waiting = Tally(), threading.Lock(), iter(seeds)

    def keep_asking(user):
        # A client each: a shared pool would take more CPU time than the ingress. It needs no TLS.
        with httpx.Client(base_url=url, headers=user.headers, timeout=HANG_S, verify=False) as http:
            for seed in waiting:
                result = one_visit(http, served, seed, excused | user.excused)
                with lock:
                    tally.add(result)
                    on_progress(tally.outcomes.total())

    with ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(keep_asking, users))
    return tally
