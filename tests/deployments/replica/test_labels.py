"""`choose: debiased` and decisions, on a model whose probabilities the tests dictate."""

import json
from collections import Counter
from dataclasses import replace
from math import log
from types import SimpleNamespace

import pytest

from deployments.config import ModelSettings
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import (
    Chat,
    Format,
    GrammarSpec,
    Question,
    ReplicaRequest,
    Sampling,
    Tool,
)
from deployments.protocol.tenant import Tenant
from deployments.replica import model as model_module
from deployments.replica.families import FAMILIES
from deployments.replica.labels import weigher
from processors.labels import search
from processors.reply.params import EXTRA_ARGS_KEY
from processors.reply.request_state import RequestGrammarState
from processors.reply.tokens import ReplyUpdate, SampledToken, TokenLogprobs
from tests.deployments.replica.in_process import RandomEngine, complete
from tests.deployments.replica.rendering import generation_of, say
from tests.driving import BOOLEAN, STRING, array, record

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}~"
SECRET = "my private text"
# The example in `processors.labels.search`: the input's and the prior's probability of each label.
OWN = {"card_fee": 0.54, "card_lost": 0.06, "refund": 0.4}
PRIOR = {"card_fee": 0.24, "card_lost": 0.56, "refund": 0.1, "?": 0.1}
RATIOS = {"card_fee": 2.25, "card_lost": 0.06 / 0.56, "refund": 4}
EXPECTED = {label: ratio / sum(RATIOS.values()) for label, ratio in RATIOS.items()}
LABEL = {"enum": list(OWN)}


class DictatedEngine(RandomEngine):
    """It writes whole replies with the given probabilities: some for SECRET, and some without."""

    def wishes(self, tokens):
        prompt, _, reply = self.vocabulary.decode(tokens).rpartition("~")
        replies, wishes = self.own if SECRET in prompt else self.prior, Counter()
        for text, weight in replies.items():
            if text.startswith(reply):
                rest = self.vocabulary.encode(text[len(reply) :])
                wishes[[*rest, *self.vocabulary.end_tokens][0]] += weight
        total = sum(wishes.values())
        return {token: log(weight / total) for token, weight in wishes.most_common()} | {5: -30}

    async def _sample(self, prompt, params, name, **_):
        reply, ids = params.extra_args[EXTRA_ARGS_KEY], prompt["prompt_token_ids"]
        self.replies.append(self.vocabulary.decode(ids))
        state, sent = RequestGrammarState(reply, self.store.lookup, self.vocabulary), 0
        for length in range(len(reply.output), params.max_tokens):
            (mask,), wishes = state.masks(length), self.wishes(ids + state.tokens[:length])
            token = next(filter(mask.allows, [*wishes, *range(self.vocabulary.size)]))
            state.follow(length, [token])
            logprobs = TokenLogprobs(wishes.get(token, -40), tuple(wishes.items()))
            reported = [SampledToken(token, state.reports[length], logprobs)]
            self._receive_updates({name: ReplyUpdate(reported if reply.wants_reports else [], 0)})
            sample = SimpleNamespace(token_ids=state.tokens[sent:], finish_reason=None)
            sent = len(state.tokens)
            yield SimpleNamespace(outputs=[sample], num_cached_tokens=0)


@pytest.fixture
def model_of(monkeypatch):
    monkeypatch.setattr(search, "PRIOR_EXPONENT", 1)

    def build(own, prior, write=json.dumps, write_prior=None, **settings):
        monkeypatch.setattr(model_module, "Engine", DictatedEngine)
        settings = ModelSettings(model="m", chat_template=TEMPLATE, **settings)
        model = model_module.ServedModel(settings)
        model.engine.own = {write(value): p for value, p in own.items()}
        model.engine.prior = {(write_prior or write)(value): p for value, p in prior.items()}
        return model

    return build


def request_for(subject, choose="debiased", n=1, stream=False, text=SECRET, **sampling):
    is_call = isinstance(subject, Tool)
    tools = [{"type": "function", "function": {"name": "f"}}] if is_call else []
    chat = Chat([say("system", "Sort."), say("user", text)], tools, "required" if tools else "none")
    sampling = Sampling(**{"temperature": 0} | sampling)
    generation = replace(generation_of(chat, 120), n=n, stream=stream, sampling=sampling)
    if isinstance(subject, dict):
        subject = Format("schema", json.dumps(subject), "")
    compiled = compile_spec("key", GrammarSpec((subject,) if is_call else subject, "spaced", False))
    keys = (None, "key") if is_call else ("key", None)
    return ReplicaRequest(
        generation, "error", False, *keys, (compiled,), confidence=True, choose=choose
    )


def distribution(choice, pointer, value):
    report = choice.finish.fields.ratings[pointer]
    return {value: report.probability} | dict(report.alternatives)


def in_record(value):
    return json.dumps({"label": value})


@pytest.mark.parametrize("jumps", [True, False])
@pytest.mark.parametrize("stream", [False, True])
def test_the_prior_is_removed_and_the_likeliest_value_is_returned(model_of, run, stream, jumps):
    model = model_of(OWN, PRIOR, in_record, jump_forward=jumps)
    (greedy,) = run(complete(model, request_for(record(label=LABEL), "greedy")))
    (choice,) = run(complete(model, request_for(record(label=LABEL), stream=stream)))
    assert (greedy.text, choice.text) == (in_record("card_fee"), in_record("refund"))
    assert choice.finish.reason == "stop"
    assert distribution(choice, "/label", "refund") == pytest.approx(EXPECTED)


def test_the_prior_counts_by_its_exponent(model_of, run, monkeypatch):
    model = model_of(OWN, PRIOR, in_record)
    monkeypatch.setattr(search, "PRIOR_EXPONENT", 0.5)
    (choice,) = run(complete(model, request_for(record(label=LABEL))))
    weights = {label: OWN[label] / PRIOR[label] ** 0.5 for label in OWN}
    expected = {label: weight / sum(weights.values()) for label, weight in weights.items()}
    assert distribution(choice, "/label", "refund") == pytest.approx(expected)


def test_a_choice_gets_probabilities_that_sum_to_one(model_of, run):
    request = request_for(Format("choice", json.dumps(list(OWN)), ""))
    (choice,) = run(complete(model_of(OWN, PRIOR, str), request))
    assert choice.text == "refund"
    assert distribution(choice, "", "refund") == pytest.approx(EXPECTED)


@pytest.mark.parametrize("stream", [False, True])
def test_a_greedy_choice_gets_its_share_of_the_choices_probability(model_of, run, stream):
    own = {"refund": 0.4, "card": 0.1, "card_fee": 0.35, "card_lost": 0.15}
    replies = {label: p / 1000 for label, p in own.items()} | {"That is a fee.": 0.999}
    request = request_for(Format("choice", json.dumps(list(own)), ""), "greedy", stream=stream)
    (choice,) = run(complete(model_of(replies, {}, str), request))
    assert choice.text == "card_fee"
    assert distribution(choice, "", "card_fee") == pytest.approx(own)


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "gemma4", "lfm2", "deepseek_v32"])
def test_an_argument_is_debiased_in_any_notation(model_of, run, name):
    def write(value):
        return FAMILIES[name].written([("f", in_record(value))])

    model = model_of(OWN, PRIOR, lambda v: FAMILIES[name].lead + write(v), write, tool_syntax=name)
    tool = Tool("f", json.dumps(record(label=LABEL)), "", True)
    (choice,) = run(complete(model, request_for(tool)))
    assert [call.arguments for call in choice.calls] == [in_record("refund")]
    assert distribution(choice, "0#/label", "refund") == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("values", "best"),
    [
        (["pin", "pin it", "pins"], "pin"),
        (["pin", "pin it", "pins"], "pin it"),
        ([1, 10, 2], 1),
        ([True, False], False),
        (["", "a", None], ""),
        (["é", 'say "x"', None], None),
    ],
)
def test_values_of_any_type_or_that_start_alike_are_told_apart(model_of, run, values, best):
    own = dict.fromkeys(values, 1)
    model = model_of(own, own | {best: 0.1}, lambda v: json.dumps({"label": v}, ensure_ascii=False))
    (choice,) = run(complete(model, request_for(record(label={"enum": values}))))
    assert json.loads(choice.text) == {"label": best}
    probabilities = distribution(choice, "/label", best)
    assert probabilities[best] == pytest.approx(10 / (9 + len(values)), abs=0.02)
    assert len(probabilities) == len(values)


def test_a_prior_is_measured_once_for_a_tenant_and_never_sees_a_requests_text(model_of, run):
    def with_note(value):
        return json.dumps({"note": SECRET, "label": value})

    model = model_of(OWN, PRIOR, with_note, in_record)
    request = request_for(record(note=STRING, label=LABEL))

    def prior_queries(request):
        model.engine.replies.clear()
        (choice,) = run(complete(model, request))
        assert choice.text == with_note("refund")
        return [text for text in model.engine.replies if SECRET not in text]

    first = prior_queries(request)
    assert first and all(text.startswith("Sort.") for text in first)
    assert prior_queries(request_for(record(note=STRING, label=LABEL), text=f"{SECRET}!")) == []
    assert prior_queries(request._replace(tenant=Tenant("other", 1))) == first


def test_above_temperature_zero_a_value_is_drawn_from_the_probabilities(model_of, run):
    request = request_for(record(label=LABEL), n=100, temperature=1, seed=0)
    model = model_of(OWN, PRIOR, in_record)
    texts = [choice.text for choice in run(complete(model, request))]
    assert texts.count(in_record("refund")) / 100 == pytest.approx(EXPECTED["refund"], abs=0.12)
    assert texts == [choice.text for choice in run(complete(model, request))]


def test_an_array_has_a_probability_for_each_listed_value(model_of, run):
    pairs = {("a", "b"): 3, ("a", "c"): 1, ("b", "a"): 1, ("c", "a"): 1}
    model = model_of(pairs, dict.fromkeys(pairs, 1))
    schema = array({"enum": ["a", "b", "c"]}, uniqueItems=True)
    (choice,) = run(complete(model, request_for(schema)))
    assert choice.text == '["a", "b"]'
    assert distribution(choice, "/0", "a") == pytest.approx({"a": 0.5, "b": 0.25, "c": 0.25})
    assert distribution(choice, "/1", "b") == pytest.approx({"b": 0.75, "c": 0.25})
    included = dict(choice.finish.fields.ratings[""].alternatives)
    assert included == pytest.approx({"a": 0.5, "b": 1 - 0.75 * 0.25, "c": 1 - 0.75 * 0.75})


def test_a_thousand_values_take_few_queries(model_of, run):
    values = [f"code {number:03}" for number in range(1000)]
    prior = dict.fromkeys(values, 1)
    model = model_of(prior | {"code 742": 2000}, prior, in_record)
    (choice,) = run(complete(model, request_for(record(label={"enum": values}))))
    probabilities = distribution(choice, "/label", "code 742")
    assert choice.text == in_record("code 742") and len(probabilities) == 1000
    assert sum(probabilities.values()) == pytest.approx(1)
    assert sum(SECRET in text for text in model.engine.replies) <= 14


def test_the_values_that_one_request_weighs_are_limited(model_of, run, monkeypatch):
    monkeypatch.setattr(weigher, "MAX_WEIGHED_LABELS", 5)
    model = model_of({True: 1}, {True: 1}, in_record)
    with pytest.raises(ApiError, match="may weigh 5 listed values"):
        run(complete(model, request_for(record(label=BOOLEAN), n=3)))


def test_each_question_of_a_decision_gets_its_own_probabilities(model_of, run):
    model = model_of(OWN, PRIOR, lambda value: json.dumps({"answer": value}))
    questions = Question("Which?", tuple(OWN)), Question("Or?", ("refund",))
    generation = replace(generation_of(Chat([say("user", SECRET)]), 1), n=2, questions=questions)
    first, second = run(complete(model, ReplicaRequest(generation, "error", False, None, None)))
    assert first.finish.decision.probabilities == pytest.approx(list(EXPECTED.values()))
    assert first.finish.decision[1:] == (pytest.approx(1), True)
    assert second.finish.decision.probabilities == [1]
