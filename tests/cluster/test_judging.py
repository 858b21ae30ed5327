"""The soak's judge finds what it is there to find."""

from dataclasses import replace

import httpx
import pytest

from tests.cluster.mixed_traffic import one_visit
from tests.cluster.traffic.dialects import Answer, Call
from tests.cluster.traffic.judging import judge
from tests.cluster.traffic.questions import LANGUAGES, Question, Served
from tests.driving import BOOLEAN, STRING, record

SCHEMA = record(name=STRING | {"x-verbatim": True}, done=BOOLEAN)
OPTIONS = {"on_length": "error", "confidence": False}
PROSE = Question("m", "Ann is here.", 20, False, {}, OPTIONS)
DOCUMENT, CALLING = replace(PROSE, schema=SCHEMA), replace(PROSE, tools={"f": SCHEMA})
RIGHT = '{"name": "Ann", "done": true}'


@pytest.mark.parametrize(
    ("question", "answer", "fault"),
    [
        (DOCUMENT, Answer('{"name": "Ann", "done": 1}'), "breaks its schema"),
        (DOCUMENT, Answer('{"name": "Bob", "done": true}'), "not verbatim"),
        (DOCUMENT, Answer('{"done": true, "name": "Ann"}'), "out of order"),
        (DOCUMENT, Answer(RIGHT, report={"closed_early": True}), "closed unasked"),
        (replace(DOCUMENT, n=2), Answer(RIGHT), "number of choices"),
        (replace(DOCUMENT, logprobs=True), Answer(RIGHT), "missing"),
        (
            replace(DOCUMENT, options=OPTIONS | {"confidence": True}),
            Answer(RIGHT, report={"fields": {"/name": {"probability": 1}}}),
            "not rated",
        ),
        (replace(PROSE, json_mode=True), Answer("[]"), "breaks its schema"),
        (replace(PROSE, language=LANGUAGES[0]), Answer("Sum: 1+."), "not in its language"),
        (replace(PROSE, stop="b"), Answer("abc"), "passed its stop"),
        (CALLING, Answer(calls=[Call("f", "{}")]), "breaks its schema"),
        (CALLING, Answer(calls=[Call("g", RIGHT)]), "not offered"),
        (replace(CALLING, tool_choice="required"), Answer("No."), "no call"),
    ],
)
def test_a_wrong_answer_is_found(question, answer, fault):
    with pytest.raises(AssertionError, match=fault):
        judge(question, [replace(answer, was_cut=False)])


def hang(request):
    raise httpx.ReadTimeout("no reply")


@pytest.mark.parametrize(
    ("server", "outcome"),
    [
        (lambda request: httpx.Response(500), "a 500"),
        (lambda request: httpx.Response(200, json={}), "an invalid 200"),
        (hang, "a hang"),
    ],
)
def test_a_fault_is_counted_by_its_kind(server, outcome):
    http = httpx.Client(base_url="http://server", transport=httpx.MockTransport(server))
    tally = one_visit(http, Served(("m",)), 1, excused=())
    assert tally.outcomes == {outcome: 1} and tally.faults
