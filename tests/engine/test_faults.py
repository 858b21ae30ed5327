"""A replica on real weights, whose engine has faults. The tests run in order."""

import asyncio
import logging

import pytest

from benchmarks.servers import CPU_ENGINE, SMALL_MODEL, cpu_model
from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Logprob
from deployments.replica import self_check
from deployments.replica.self_check import SelfCheckError, disagreement, start_checked
from processors.reply.structure import OutputStructure
from tests import hub
from tests.driving import INTEGER, is_valid, record
from tests.engine.asking import complete, request_for
from tests.engine.faulty import FATAL_PROMPT, FaultyScheduler
from tests.engine.tiny import Variant, environment_of

SETTINGS = ModelSettings(
    **cpu_model(
        "m", CPU_ENGINE | {"scheduler_cls": f"{FaultyScheduler.__module__}.FaultyScheduler"}
    )
)


def test_wrong_jumps_are_turned_off_wrong_masks_refuse_and_a_crash_logs_no_token(
    caplog, capfd, monkeypatch
):
    """These are one test, because each start of an engine takes half a minute."""
    hub.download(SMALL_MODEL)
    monkeypatch.setattr(logging.getLogger("ray.serve"), "handlers", [caplog.handler])
    schema = record(age=INTEGER | {"minimum": 0, "maximum": 9})
    with asyncio.Runner() as runner, environment_of(Variant()):
        model = runner.run(start_checked(SETTINGS))
        try:
            assert not model.jumps and "Jumps do not work on this engine" in caplog.text
            (choice,) = runner.run(complete(model, request_for(schema, [7], 20, "error")))
            assert is_valid(schema, choice.text) and choice.finish.forced_tokens == 0

            with monkeypatch.context() as patch:
                patch.setattr(OutputStructure, "is_plain", True)  # The engine gets no structure.
                patch.setattr(self_check, "ServedModel", lambda _: model)
                patch.setattr(model.engine, "shutdown", lambda: None)
                with pytest.raises(SelfCheckError, match=r"Masking does not work.*left the schema"):
                    runner.run(start_checked(SETTINGS))

            fatal = request_for(schema, FATAL_PROMPT, 20, logit_bias={FATAL_PROMPT[0]: 1})
            with pytest.raises(ApiError, match="engine died"):
                runner.run(complete(model, fatal))
        finally:
            model.engine.shutdown()
    log = "".join(capfd.readouterr())
    assert "KeyError: 'unknown'" in log and "Dumping" not in log
    assert str(FATAL_PROMPT)[1:-1] not in log


@pytest.mark.parametrize(
    ("text", "expected"),
    [(b"an owl", 0), (b"an elk", 0.25), (b"an ant", 4), (b"an yak", 5)],
    ids=["the same", "a near tie", "a clear loser", "not even listed"],
)
def test_disagreement_is_how_much_the_model_preferred_its_own_token(text, expected):
    top = tuple(map(Logprob, [b" owl", b" e", b" ant", b" fox"], [-1, -1.25, -5, -6]))
    assert disagreement([Logprob(b"an", -3), top[0]._replace(top=top)], text) == expected
