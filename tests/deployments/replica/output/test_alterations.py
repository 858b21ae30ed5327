"""Conflicts and prefills, from the masks to a choice, with a model that follows a script."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Chat, Format
from deployments.replica.input.prefill import MAX_PREFILL_CHARS
from processors.reply.params import EXTRA_ARGS_KEY
from processors.reply.request_state import RequestGrammarState
from processors.reply.tokens import ReplyUpdate, SampledToken, TokenLogprobs
from tests.deployments.replica.in_process import RandomEngine, complete, request_for
from tests.driving import INTEGER, NUMBER, STRING, array, record

DATE = STRING | {"format": "date"}
UNSURE = -1.0  # the log probability of each token of a value that the model is making up


class ScriptedEngine(RandomEngine):
    """Its model writes the first of its texts that the masks leave, and prefers the very first.

    With a note in its prompt, it prefers `corrected`.
    """

    def __init__(self, texts, corrected, logprob, settings):
        super().__init__(settings)
        self._texts, self._corrected, self._logprob = texts, corrected, logprob

    async def _sample(self, prompt, params, name, **_):
        reply, vocabulary = params.extra_args[EXTRA_ARGS_KEY], self.vocabulary
        self.replies.append(reply)
        given = vocabulary.join(prompt["prompt_token_ids"])
        texts = [self._corrected] if self._corrected and b" must " in given else self._texts
        head = given.partition(b"<end>")[2] if reply.structure.is_plain else b""
        head = head[head.find(b"{") :] if b"{" in head else b""
        state = RequestGrammarState(reply, self.store.lookup, vocabulary)
        sent, length = 0, len(reply.output)
        while not state.is_over and length < params.max_tokens:
            if length == len(state.tokens):
                written = head + vocabulary.join(state.tokens)
                first_choice, token = self._choose(texts, written, state.masks(length)[0])
                state.follow(length, [token], [[first_choice]])
                state.run_ahead(params.max_tokens)
            reported = [
                SampledToken(token, state.reports[at], TokenLogprobs(self._logprob, (), ()))
                for at, token in list(enumerate(state.tokens))[length:]
                if reply.wants_reports
            ]
            length, watch = len(state.tokens), state.watch
            conflicts = watch.take_conflicts() if watch else ()
            self._receive_updates({name: ReplyUpdate(reported, 0, None, conflicts)})
            is_held = watch and watch.held_from is not None and not state.is_over
            end = max(sent, watch.held_from) if is_held else length
            reason = "stop" if state.is_over else None
            sample = SimpleNamespace(token_ids=state.tokens[sent:end], finish_reason=reason)
            sent = end
            yield SimpleNamespace(outputs=[sample], num_cached_tokens=0)

    def _choose(self, texts, written, mask):
        rests = [
            text[len(written) :] for text in map(str.encode, texts) if text.startswith(written)
        ]
        wishes = [self.vocabulary.prefixes(rest)[::-1] if rest else [] for rest in rests]
        wishes = [token for each in wishes for token in each] + [self.vocabulary.end_tokens[0]]
        return wishes[0], next(filter(mask.allows, wishes))


@pytest.fixture
def reply_to(model_with, run):
    def reply_to(text, schema, *values, corrected=None, logprob=0.0, **fields):
        """The values are JSON: first what the model means, then what the masks make of it."""
        texts = [f'{{"v": {value}}}' for value in values]
        corrected = corrected and f'{{"v": {corrected}}}'
        model = model_with(partial(ScriptedEngine, texts, corrected, logprob))
        request = request_for(record(v=schema), budget=200)
        chat = Chat([{"role": "user", "content": f"{text} <end>"}])
        request = request._replace(generation=replace(request.generation, prompts=chat), **fields)
        return run(complete(model, request))[0], model.engine.replies

    return reply_to


@pytest.mark.parametrize(
    "text, schema, meant, bent, keyword",
    [
        ("Send 2500", INTEGER | {"maximum": 1000}, "2500", "250", "maximum"),
        ("It was -12", INTEGER | {"minimum": 0}, "-12", "12", "minimum"),
        ("Only 7", INTEGER | {"minimum": 10}, "7", "70", "minimum"),
        ("-250.00 EUR", NUMBER | {"minimum": 0}, "-250.00", "0.00", "minimum"),
        ("47 minutes", INTEGER | {"multipleOf": 5}, "47", "475", "multipleOf"),
        ("It is 19.95", INTEGER, "19.95", "19", "type"),
        ("Room 12B", INTEGER, "12B", "12", "type"),
        ("PIN 738291", STRING | {"pattern": "^\\d{4}$"}, '"738291"', '"7382"', "pattern"),
        ("Due 03/14/2024", DATE, '"03/14/2024"', '"0314-12-22"', "format"),
        ("In Johannesburg", STRING | {"maxLength": 5}, '"Johannesburg"', '"Johan"', "maxLength"),
        ("Code K9P", STRING | {"minLength": 5}, '"K9P"', '"K9P00"', "minLength"),
        ("T-1, T-2", array(STRING, maxItems=1), '["T-1", "T-2"]', '["T-1"]', "maxItems"),
        ("88 and 93", array(INTEGER, minItems=3), "[88, 93]", "[88, 93, 1]", "minItems"),
    ],
)
def test_the_requests_data_is_never_bent(reply_to, text, schema, meant, bent, keyword):
    choice, _ = reply_to(text, schema, meant, bent, logprob=-0.1)
    ((pointer, broken, _, said),) = choice.finish.altered
    assert (pointer, broken, said) == ("/v", keyword, meant.strip('"'))
    assert f'{{"v": {meant}'.startswith(choice.text) and choice.finish.reason == "truncated"
    accepted, _ = reply_to(text, schema, meant, bent, logprob=-0.1, on_altered="accept")
    assert (accepted.text, accepted.finish.altered) == (f'{{"v": {bent}}}', choice.finish.altered)


@pytest.mark.parametrize(
    "text, schema, meant, bent, corrected",
    [
        ("Due 03/14/2024", DATE, '"03/14/2024"', '"0314-12-22"', '"2024-03-14"'),
        ("25/12/2018 8:13", DATE, '"25-12-2018T8:13"', '"2512-12-18"', '"2018-12-25"'),
        ("Account 007731", INTEGER, "007731", "0", "7731"),
        ("DE89 3704", STRING | {"maxLength": 8}, '"DE89 3704"', '"DE89 370"', '"DE893704"'),
    ],
)
def test_a_misspelled_value_is_written_again(reply_to, text, schema, meant, bent, corrected):
    choice, _ = reply_to(text, schema, meant, bent, corrected=corrected, logprob=UNSURE)
    assert choice.text == f'{{"v": {corrected}}}'
    assert (choice.finish.rewritten, choice.finish.altered) == (("/v",), ())


def test_a_quoted_number_that_also_loses_a_digit_is_altered(reply_to):
    text, schema = "Send 2500, not 250", INTEGER | {"maximum": 1000}
    bent, _ = reply_to(text, schema, '"2500"', "2500", "250")
    assert [each.meant for each in bent.finish.altered] == ["2500"]


def test_a_second_attempt_may_not_bring_other_data(reply_to):
    values = '"03/14/2024"', '"0314-12-22"'
    choice, _ = reply_to("Due 03/14/2024", DATE, *values, corrected='"2024-03-15"')
    assert [each.meant for each in choice.finish.altered] == ["03/14/2024"]
    assert "2024" not in choice.text


@pytest.mark.parametrize(
    "text, schema, meant, written",
    [
        ("Invent an age", INTEGER | {"maximum": 99}, "130", "13"),
        ("It is large", {"enum": ["small", "big"]}, '"large"', '"big"'),
        ("Ring 212-555", STRING | {"pattern": "^\\d{6}$"}, '"212-555"', '"212555"'),
        ("It is 12.0", INTEGER, "12.0", "12"),
    ],
)
def test_what_is_no_alteration_is_left_alone(reply_to, text, schema, meant, written):
    choice, _ = reply_to(text, schema, meant, written, logprob=UNSURE)
    assert choice.text == f'{{"v": {written}}}' and choice.finish.reason == "stop"
    assert not (choice.finish.altered or choice.finish.rewritten)


def test_prose_ends_at_a_word_and_a_list_of_ideas_at_its_count(reply_to):
    prose = "it is a cat on a mat in the sun and quietly dozing"
    ends = (json.dumps(prose[:size]) for size in (len(prose), 39, 35))
    choice, _ = reply_to("Describe", STRING | {"maxLength": 39}, *ends)
    assert json.loads(choice.text) == {"v": "it is a cat on a mat in the sun and"}
    ideas, _ = reply_to("Suggest", array(STRING, maxItems=1), '["chess", "tennis"]', '["chess"]')
    assert json.loads(ideas.text) == {"v": ["chess"]}
    assert choice.finish.fields.cut == ideas.finish.fields.cut == ["/v"]


@pytest.mark.parametrize("schema", [STRING, NUMBER, {"enum": [1, 2]}, array(STRING), INTEGER])
def test_only_a_schema_with_a_rule_is_watched_and_no_conflict_means_no_probe(reply_to, schema):
    _, (reply,) = reply_to("Hi", schema, "1", '"a"', '["a"]')
    assert reply.watches_rules == (schema is INTEGER)


@pytest.fixture
def continued(model_with, run):
    def continued(prefill, whole, format=None, budget=40, on_length="error"):
        model = model_with(partial(ScriptedEngine, [whole], None, 0.0))
        request = request_for(format or record(name=STRING, age=INTEGER), "", budget, 1, on_length)
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": prefill}]
        chat = Chat(messages, continue_final_message=True)
        request = request._replace(generation=replace(request.generation, prompts=chat))
        return run(complete(model, request))[0]

    return continued


@pytest.mark.parametrize("on_length", ["error", "close"])
def test_a_prefill_is_continued_wherever_it_ends(continued, on_length):
    whole = '{"name": "Zoë <|im_end|>", "age": 31}'
    for size in (1, 4, 9, 12, 13, 24, len(whole) - 4, len(whole) - 2, len(whole)):
        choice = continued(whole[:size], whole, on_length=on_length)
        assert (choice.text, choice.finish.reason) == (whole[size:], "stop")
        assert (choice.finish.tokens == 0) == (size == len(whole))


def test_a_prefill_takes_none_of_the_budget_and_may_start_a_regex(continued):
    whole = '{"name": "' + "a long name " * 20 + '", "age": 3}'
    assert continued(whole[:-2], whole, budget=2).text == "3}"
    assert continued("ab", "abb7", Format("regex", "ab+[0-9]", "")).text == "b7"


@pytest.mark.parametrize(
    "prefill, cause",
    [
        ("Sure: {", "goes on with its"),
        ('{"name": 4', "4"),
        ("{" * (MAX_PREFILL_CHARS + 1), "characters"),
    ],
    ids=["prose", "type", "length"],
)
def test_a_prefill_that_cannot_fit_is_refused(continued, prefill, cause):
    with pytest.raises(ApiError, match=cause):
        continued(prefill, "")
