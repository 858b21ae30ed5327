"""`POST /v1/systemone`, over a backend that replays decisions."""

import pytest

from deployments.protocol.events import Decision, Finish

QUESTIONS = {
    "team": {"type": "choice", "criteria": {"billing": "Money", "other": None}},
    "angry": {"type": "noul", "instructions": "Is the customer angry?"},
    "urgency": {"type": "score", "criteria": ["low", {"is": "high"}, "top"]},
}


def post(http, **fields):
    return http.post("/v1/systemone", json={"state": {"é": 1}, "questions": QUESTIONS} | fields)


def test_each_type_of_question_is_answered_in_vllms_shape(http, backend):
    probabilities = [0.25, 0.75], [0.125, 0.875], [0.25, 0.25, 0.5]
    backend.events = [
        Finish(number, "stop", 1, decision=Decision(own, 0.5, number == 0))
        for number, own in enumerate(probabilities)
    ]
    reply = post(http, instructions="Be fair.", request_id="7").json()
    assert (reply["id"], reply["object"]) == ("decision-7", "structured_decision")
    assert reply["answers"] == {
        "team": {
            "type": "choice",
            "choice": "other",
            "probabilities": {"billing": 0.25, "other": 0.75},
            "confidence": 0.375,
        },
        "angry": {
            "type": "noul",
            "noul": 0.125,
            "probabilities": {"yes": 0.125, "no": 0.875},
            "confidence": 0.4375,
        },
        "urgency": {
            "type": "score",
            "score": 1.25,
            "legend": {"0": "low", "1": '{"is": "high"}', "2": "top"},
            "probabilities": {"0": 0.25, "1": 0.25, "2": 0.5},
            "confidence": 0.25,
        },
    }
    assert reply["usage"] == {"input_tokens": 3, "output_tokens": 3}
    assert reply["diagnostics"]["angry"] == {"label_mass": 0.5, "argmax_is_label": False}
    generation = backend.tasks[0].generation
    assert [each["content"] for each in generation.prompts.messages] == ["Be fair.", '{"é": 1}']
    assert "billing: Money\nother\n" in generation.questions[0].text
    assert backend.outcomes == ["ok"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"state": None}, "state"),
        ({"questions": {}}, "questions"),
        ({"questions": dict.fromkeys(map(str, range(65)), QUESTIONS["angry"])}, "questions"),
        ({"questions": {"q": {"type": "box"}}}, "questions.q.type"),
        ({"questions": {"q": {"type": "choice", "criteria": {}}}}, "questions.q.criteria"),
        ({"questions": {"q": {"type": "score", "criteria": ["a"]}}}, "questions.q.criteria"),
        ({"questions": {"q": {"type": "noul", "criteria": {"x": 1}}}}, "questions.q.criteria.x"),
        (
            {"chat_template_kwargs": {"enable_thinking": True}},
            "chat_template_kwargs.enable_thinking",
        ),
        ({"stream": True}, "stream"),
        ({"audio": ["a"]}, "audio"),
    ],
)
def test_a_bad_decision_is_refused_by_its_field(http, fields, param):
    reply = post(http, **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
