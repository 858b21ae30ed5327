import asyncio
from math import inf
from types import SimpleNamespace

import pytest

from deployments.ingress.dispatch import dispatch
from deployments.protocol.errors import ApiError


class Call:
    """It is accepted after some seconds, and sends its one batch after some more."""

    def __init__(self, queued, generating):
        self._queued, self._generating, self._batches = queued, generating, [["reply"]]
        self.is_cancelled = False

    async def _fetch_future_result_async(self):
        await asyncio.sleep(self._queued)

    async def __anext__(self):
        if not self._batches:
            raise StopAsyncIteration
        await asyncio.sleep(self._generating)
        return self._batches.pop()

    def cancel(self):
        self.is_cancelled = True


def batches_of(call, deadline):
    async def run():
        now, method = asyncio.get_running_loop().time(), SimpleNamespace(remote=lambda: call)
        return [
            each async for each in dispatch(method, admit_by=now + 0.05, deadline=now + deadline)
        ]

    return asyncio.run(run())


def test_an_accepted_call_may_be_silent_for_longer_than_the_queue_allows():
    assert batches_of(Call(queued=0, generating=0.1), deadline=60) == [["reply"]]


@pytest.mark.parametrize(
    ("queued", "generating", "code"), [(inf, 0, "no_replica"), (0, inf, "deadline_exceeded")]
)
def test_a_late_call_is_cancelled_and_the_error_says_where_it_waited(queued, generating, code):
    call = Call(queued, generating)
    with pytest.raises(ApiError) as raised:
        batches_of(call, deadline=0.2)
    assert raised.value.code == code and call.is_cancelled
