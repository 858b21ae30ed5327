"""What the review of a conflict concludes from the tokens that its probes write."""

import json
from math import log
from types import SimpleNamespace

import pytest

from deployments.protocol.events import Finish
from deployments.protocol.requests import ShownSchema
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.output.review.context import ReviewContext
from deployments.replica.output.review.probe import Prober
from deployments.replica.output.review.reviewer import ConflictReviewer
from processors import compile_schema
from processors.reply.tokens import Conflict, DocumentSpan, SampledToken, TokenLogprobs, TokenReport
from tests.driving import INTEGER, record

SCHEMA = record(v=INTEGER | {"maximum": 1000})
HEAD = '{"v": '


class TableEngine:
    """Its model writes one character a step. `table` gives the likeliest, by the text so far."""

    config = SimpleNamespace(model_config=SimpleNamespace(max_logprobs=5))

    def __init__(self, vocabulary, table):
        self.vocabulary, self._table = vocabulary, table
        self.probes = []  # for each, the value's text that it was given, and what it then wrote

    def tokens_of(self, text):
        return [token for each in text for token in self.vocabulary.tokenize(each.encode())]

    async def generate(self, prompt, params, name):
        given = self.vocabulary.join(prompt.input["prompt_token_ids"]).decode().removeprefix(HEAD)
        self.probes.append((given, ""))
        written = ""
        while choices := self._table.get(given + written):
            top = tuple((*self.tokens_of(text), log(p)) for text, p in choices.items())
            written += next(iter(choices))
            self.probes[-1] = given, written
            token, logprob = top[0]
            sampled = SampledToken(token, TokenReport(()), TokenLogprobs(logprob, top))
            yield EngineOutput([token], [sampled])


@pytest.fixture
def review(vocabulary, run):
    def review(first_choices, text="Send 2500", wanted="0", is_repeated=False):
        """The masks have made 250 of "Send 2500". Returns what was meant, and the probes."""
        rest = {"2": {"5": 0.9}, "25": {"0": 0.9}, "250": {"0": 0.9}, "2500": {"}": 0.9}}
        engine = TableEngine(vocabulary, {"": first_choices, "{": {'"': 0.9}} | rest)
        constraints = {"key": compile_schema(SCHEMA, vocabulary)}
        plan = SimpleNamespace(vocabulary=vocabulary, constraints=constraints)
        context = ReviewContext(False, [text], ShownSchema(json.dumps(SCHEMA)), [], None)
        prompt = EnginePrompt({"prompt_token_ids": []})
        reviewer = ConflictReviewer(plan, context, prompt, Prober(engine, iter(["one", "two"])))
        tokens, (masked,) = engine.tokens_of(HEAD + "250}"), engine.tokens_of(wanted)
        document = DocumentSpan("document", "key", 0, None)
        index = len(tokens) - 1 if wanted == "0" else len(HEAD)
        conflict = Conflict(
            "value", masked, len(HEAD), index, len(tokens), document, 0, is_repeated
        )
        restart = run(reviewer.review(conflict, tokens, 0))
        altered = reviewer.with_findings(Finish(0, "stop", len(tokens))).altered
        assert (restart is None) == (not altered)
        return [each.meant for each in altered], engine.probes

    return review


def test_a_model_that_would_copy_the_schema_is_probed_again_from_its_next_choice(review):
    assert review({"{": 0.6, "2": 0.3, "7": 0.1}) == (["2500"], [("", "{"), ("2", "500}")])


@pytest.mark.parametrize(
    ("text", "is_repeated", "is_probed"),
    [
        ("Send 250", False, False),
        ("Send 250", True, True),
        ("Send -250", False, True),
        ("Send 250.75", False, True),
        ("Send 2500", False, True),
    ],
)
def test_a_number_of_the_request_that_lost_only_its_quotes_takes_no_probe(
    review, text, is_repeated, is_probed
):
    _, probes = review({"2": 0.9}, text, '"', is_repeated)
    assert bool(probes) == is_probed


def test_a_value_is_kept_if_the_model_has_no_choice_but_to_copy_the_schema(review):
    assert review({"{": 0.9}) == ([], [("", "{")])


def test_a_probe_stops_at_a_first_choice_that_is_a_mere_guess_and_the_value_is_kept(review):
    assert review({"2": 0.011}) == (["2500"], [("", "2500}")])
    assert review({"2": 0.009}) == ([], [("", "2")])


def test_a_next_choice_that_is_a_mere_guess_does_not_refuse_the_value(review):
    meant, _ = review({"{": 0.99, "2": 0.005})
    assert meant == []
