import asyncio
from types import SimpleNamespace

import pytest

from deployments.replica.output import sequence_group
from deployments.replica.output.sequence_group import SequenceGroup, stream_interval


@pytest.mark.parametrize(
    ("requests", "longest_gap", "step_seconds", "expected"),
    [
        (1, 0.5, 0.01, (1, 0.016)),  # alone on a GPU
        (5, 0.5, 0.01, (4, 0.08)),
        (128, 0.5, 0.01, (8, 0.5)),
        (128, 0.5, 0.4, (1, 0.5)),  # on a CPU
        (128, 0, 0.01, (1, 0)),
    ],
)
def test_only_a_busy_and_fast_engine_gathers_a_streams_tokens(
    requests, longest_gap, step_seconds, expected
):
    assert stream_interval(requests, longest_gap, step_seconds) == expected


@pytest.mark.parametrize(("has_text", "expected"), [(True, 10), (False, 7)])
def test_a_whole_reply_tells_how_long_its_first_text_was_held(monkeypatch, has_text, expected):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(sequence_group, "time", clock)

    async def decode(choices):
        for now in (3, 10):
            clock.monotonic = lambda now=now: now
            choices.note_progress()
            await asyncio.sleep(0.01)

    async def run():
        choices = SequenceGroup()
        choices.add(None, decode(choices))
        return await choices.wait_until_finished(has_text)

    assert asyncio.run(run()) == expected


def test_a_choice_that_fails_before_its_first_token_ends_the_wait():
    async def fail():
        raise LookupError

    async def run():
        choices = SequenceGroup()
        choices.add(None, fail())
        await choices.wait_until_finished(has_text=False)

    with pytest.raises(LookupError):
        asyncio.run(run())
