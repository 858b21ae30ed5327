"""Real engines: each runner and scheduler, judged by the same weights in transformers.

Every file that uses `rig` starts its three engines anew, so all such tests stand in this one.
"""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from unittest.mock import patch

import pytest
from vllm.inputs import tokens_input

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.errors import ApiError
from deployments.protocol.events import GrammarCacheMiss
from deployments.protocol.requests import (
    Chat,
    GenerateRequest,
    GrammarSpec,
    ReplicaRequest,
    Sampling,
    Tool,
)
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.labels.next_tokens import Queries
from deployments.replica.output.output_processor import ParsingProcessor
from processors.vllm.setup import uses_v2_runner
from tests.driving import BOOLEAN, INTEGER, STRING, array, is_valid, record
from tests.engine.asking import (
    SCHEMAS,
    complete,
    greedy_reference,
    metric,
    reference_logits,
    request_for,
    together,
)
from tests.engine.tiny import END_TOKENS, WIDTH

WORD = STRING | {"pattern": "^[a-z]{4}$"}
WORDS = record(first=WORD, second=WORD, third=WORD)  # the keys' letters can recur in the values


def speculates(rig):
    return "speculative_config" in rig.variant.engine


def test_the_engine_is_as_described_and_has_passed_its_own_check(rig):
    engine = rig.model.engine
    assert uses_v2_runner(engine.config) == rig.variant.is_v2
    assert engine.config.scheduler_config.async_scheduling == rig.variant.is_async
    assert (engine.vocabulary.size, list(engine.vocabulary.end_tokens)) == (WIDTH, END_TOKENS)
    assert rig.model.jumps


def test_greedy_tokens_are_the_same_with_jumps_and_without_through_preemption(rig):
    before = metric("num_preemptions_total")
    cases = [(schema, logprobs) for schema in SCHEMAS for logprobs in (None, 0)]
    requests = [
        request_for(schema, list(range(100 + at, 146 + at)), 26, temperature=0, logprobs=logprobs)
        for at, (schema, logprobs) in enumerate(cases)
    ]
    free = request_for(None, [100] * 46, 26, seed=1, ignore_eos=True)
    prose, *choices = together(rig, free, *requests)
    assert (prose.finish.reason, prose.finish.tokens) == ("length", 26)
    for (schema, logprobs), request, choice in zip(cases, requests, choices, strict=True):
        assert (choice.text, choice.finish.tokens) == greedy_reference(rig, schema, request)
        assert choice.finish.reason == "stop" and is_valid(schema, choice.text)
        if "properties" in schema:
            assert choice.finish.forced_tokens or logprobs == 0
    # These requests never outgrow a Mamba cache. The scripted runner's tests preempt in one.
    if rig.variant.architecture != "GraniteMoeHybrid":
        assert metric("num_preemptions_total") > before


def test_penalties_count_the_tokens_of_a_jump(rig):
    penalties = [
        {},
        {"frequency_penalty": -2},
        {"presence_penalty": -2},
        {"repetition_penalty": 0.5},
    ]
    requests = [request_for(WORDS, [7], 60, "error", temperature=0, **each) for each in penalties]
    choices = together(rig, *requests)
    for request, choice in zip(requests, choices, strict=True):
        assert (choice.text, choice.finish.tokens) == greedy_reference(rig, WORDS, request)
        assert choice.finish.forced_tokens > choice.finish.tokens / 3
    assert choices[0].text not in [choice.text for choice in choices[1:]]


def test_confidence_is_the_unmasked_models_and_changes_no_token(rig):
    schema = record(first=BOOLEAN, second=BOOLEAN)
    request = request_for(schema, [7], 40, "error", temperature=0)
    plain, rated = together(rig, request, request._replace(confidence=True))
    assert rated.text == plain.text and rated.finish.forced_tokens > rated.finish.tokens / 2
    assert set(rated.finish.fields.ratings) == {"/first", "/second"}
    assert plain.finish.fields is None


def test_log_probabilities_keep_their_places_among_skipped_tokens(rig):
    async def steps_of(request):
        with patch.object(
            ParsingProcessor, "finalize", autospec=True, side_effect=ParsingProcessor.finalize
        ) as spy:
            await complete(rig.model, request)
        return spy.call_args.args[0].parser.sampled

    request = request_for(WORDS, [7], 60, "error", temperature=0)._replace(confidence=True)
    steps = rig.run(steps_of(request))
    assert 5 < sum(step.logprobs is None for step in steps) < len(steps) - 5
    for index, step in enumerate(steps):
        if step.logprobs:
            own = reference_logits(rig, [7, *(s.token for s in steps[:index])]).log_softmax(0)
            assert step.logprobs.chosen == pytest.approx(float(own[step.token]), abs=0.01)
            assert step.logprobs.top[0][0] == own.argmax()


def test_a_query_for_a_label_gets_the_models_probability_of_even_its_least_likely_token(rig):
    engine = rig.model.engine
    own = reference_logits(rig, [7, 8]).log_softmax(0)
    letters = [engine.vocabulary.encode(letter)[0] for letter in "abcxyz"]
    rarest = min(letters, key=own.__getitem__)
    prompt = EnginePrompt(tokens_input([7]))
    answer = rig.run(Queries(engine, iter(["query"])).ask(prompt, (8,), forced=(rarest,)))
    assert answer.chosen == pytest.approx(float(own[rarest]), abs=0.01)
    assert answer.top[0][0] == own.argmax() != rarest


def test_a_debiased_reply_has_its_likeliest_values(rig):
    schema = record(first={"enum": ["one", "other", "two"]}, second=BOOLEAN)
    request = request_for(schema, [7], 40, "error", temperature=0)
    (choice,) = together(rig, request._replace(choose="debiased", confidence=True))
    assert is_valid(schema, choice.text)
    for pointer in ("/first", "/second"):
        rating = choice.finish.fields.ratings[pointer]
        others = [probability for _, probability in rating.alternatives]
        assert rating.probability >= max(others)
        assert rating.probability + sum(others) == pytest.approx(1)


def test_each_request_copies_from_its_own_text_with_one_grammar(rig):
    schema = record(a=STRING | {"x-verbatim": True, "minLength": 2})
    texts = ["one two", 'a "b" c']
    choices = together(rig, *(request_for(schema, text, 24, temperature=0) for text in texts))
    for text, choice in zip(texts, choices, strict=True):
        assert is_valid(schema, choice.text) and json.loads(choice.text)["a"] in text


def test_bad_words_and_allowed_tokens_narrow_the_masks_and_never_empty_them(rig):
    vocabulary = rig.model.engine.vocabulary
    schema = record(word=WORD, fixed={"const": "one"})
    (usual,) = together(rig, request_for(schema, [7], 40, "error", temperature=0))
    word = json.loads(usual.text)["word"]
    # Each of its pieces, for a ban is on tokens, and one token may hold several letters.
    pieces = [word[start:end] for end in range(len(word) + 1) for start in range(end)]
    letters = tuple(vocabulary.encode(letter)[0] for letter in "xyz")
    banned, narrowed, prose = together(
        rig,
        request_for(schema, [7], 40, "error", temperature=0, bad_words=(*pieces, "one", '"')),
        request_for(schema, [7], 40, "error", seed=1, allowed_token_ids=letters),
        request_for(None, [7], 8, seed=1, allowed_token_ids=letters[:2], bad_words=("xx", "yy")),
    )
    assert is_valid(schema, banned.text) and banned.text != usual.text
    assert is_valid(schema, narrowed.text) and set(json.loads(narrowed.text)["word"]) <= set("xyz")
    assert prose.text in ("xyxyxyxy", "yxyxyxyx")


def test_calls_in_a_familys_notation_are_masked_guarded_jumped_and_closed(rig):
    """The rig's model writes calls in Python."""
    schema = record(u=array({"enum": ["a", "b"]}, uniqueItems=True, minItems=2), s=STRING)
    tools = (Tool("f", json.dumps(schema), "", True),)
    compiled = compile_spec("calls", GrammarSpec(tools, "spaced", False))
    chat = Chat([{"role": "system", "content": ""}], tool_choice="required")
    generation = GenerateRequest(chat, Sampling(seed=1), 2, 56, True, "messages", "max_tokens")
    request = ReplicaRequest(generation, "close", False, None, "calls", (compiled,))
    for choice in together(rig, request):
        (call,) = choice.calls
        assert choice.finish.reason == "stop" and is_valid(schema, call.arguments)
        assert choice.finish.forced_tokens and choice.finish.tokens <= 56


def test_a_salt_keeps_prefixes_apart(rig):
    def cached_with(salt):
        request = request_for(None, list(range(200, 240)), 1, temperature=0)
        salted = request._replace(generation=replace(request.generation, cache_salt=salt))
        return together(rig, salted)[0].finish.cached_tokens

    if not rig.model.engine.config.cache_config.enable_prefix_caching or speculates(rig):
        pytest.skip("this engine reuses no block of so short a prompt")
    assert [bool(cached_with(salt)) for salt in ("a", "b", "b")] == [False, False, True]


def test_drafts_are_accepted_and_rejected_and_change_no_token(rig):
    if not speculates(rig):
        pytest.skip("this engine has no drafts")
    schema = array(record(n=INTEGER | {"minimum": 0, "maximum": 3}), uniqueItems=True, minItems=4)
    requests = [request_for(schema, [7], 44, temperature=0, logprobs=each) for each in (None, 0)]
    counts = "spec_decode_num_accepted_tokens_total", "spec_decode_num_draft_tokens_total"
    before = list(map(metric, counts))
    for request, choice in zip(requests, together(rig, *requests), strict=True):
        assert (choice.text, choice.finish.tokens) == greedy_reference(rig, schema, request)
    accepted, drafted = (metric(name) - old for name, old in zip(counts, before, strict=True))
    assert 5 < accepted < drafted


def test_vllms_own_metrics_count_a_jumping_request_once_and_whole(rig):
    def totals():
        sums = metric("request_prompt_tokens_sum"), metric("request_generation_tokens_sum")
        return metric("request_success_total", finished_reason="stop"), *sums

    before = totals()
    (choice,) = together(rig, request_for(WORDS, [7, 8, 9], 60, "error", temperature=0))
    assert [new - old for new, old in zip(totals(), before, strict=True)] == [
        1,
        3,
        choice.finish.tokens,
    ]


def test_no_bias_lifts_a_mask(rig):
    greedy = {"temperature": 0} if rig.variant.is_v2 else {"top_k": 1}  # the interpreter has none
    request = request_for(SCHEMAS[0], [7], 24, logit_bias={0: 100, 1: 100, 2: 100}, **greedy)
    if speculates(rig):
        with pytest.raises(ApiError, match="'logit_bias': this model uses speculative decoding"):
            together(rig, request)
    else:
        assert is_valid(SCHEMAS[0], together(rig, request)[0].text)


def test_seeds_repeat_and_choices_differ(rig):
    seeded = request_for(SCHEMAS[0], [7], 24, n=2, seed=5)
    first, again = ([choice.text for choice in together(rig, seeded)] for _ in range(2))
    assert first == again and first[0] != first[1]
    assert all(is_valid(SCHEMAS[0], text) for text in first)


def test_a_small_request_overtakes_one_with_many_choices(rig):
    async def race():
        many = request_for(None, [7], 40, n=8, temperature=0, ignore_eos=True)
        async with aclosing(rig.model.generate(many)) as batches:
            for _ in range(2):
                await anext(batches)
            await complete(rig.model, request_for(None, [8], 2, temperature=0))
            return rig.model.engine.llm.get_num_unfinished_requests()

    assert rig.run(race()) == 8


@pytest.mark.parametrize("schema", [None, SCHEMAS[0]], ids=["prose", "document"])
def test_a_reply_that_is_no_stream_is_one_batch_with_the_streams_text(rig, schema):
    streamed = request_for(schema, [7], 40, temperature=0)
    whole = streamed._replace(generation=replace(streamed.generation, stream=False))

    async def batches():
        return [events async for events in rig.model.generate(whole)]

    ((started, *deltas, finish),), (choice,) = rig.run(batches()), together(rig, streamed)
    assert "".join(delta.text for delta in deltas) == choice.text
    assert finish.tokens == choice.finish.tokens and started.held_seconds > 0


def test_an_evicted_grammar_is_asked_for_again(rig):
    requests = [request_for(record(n={"const": number}), [7], 20) for number in range(5)]
    for each in requests:
        together(rig, each)

    async def first_event(each):
        async with aclosing(rig.model.generate(each._replace(inline_grammars=()))) as batches:
            return (await anext(batches))[0]

    assert isinstance(rig.run(first_event(requests[0])), GrammarCacheMiss)
    assert not isinstance(rig.run(first_event(requests[-1])), GrammarCacheMiss)


def test_a_grammar_whose_load_failed_is_loaded_for_the_next_request(rig, monkeypatch):
    schema, load = record(again=BOOLEAN), rig.model.engine.load_grammar
    request = request_for(schema, [7], 20, temperature=0)
    with monkeypatch.context() as patch, pytest.raises(ApiError, match="failed to load"):
        patch.setattr(
            rig.model.engine, "load_grammar", lambda handle, _, old: load(handle, b"?", old)
        )
        together(rig, request)
    assert is_valid(schema, together(rig, request)[0].text)


def test_a_row_whose_grammar_is_gone_is_our_error_and_harms_no_other(rig):
    doomed = request_for(record(lost=BOOLEAN), [7], 20, temperature=0)
    together(rig, doomed)
    handle = rig.model._grammars._handles[doomed.document_key]
    rig.run(rig.model.engine.load_grammar("", b"", [handle]))

    async def both():
        requests = doomed, request_for(SCHEMAS[0], [8], 24, temperature=0)
        replies = (complete(rig.model, each) for each in requests)
        return await asyncio.gather(*replies, return_exceptions=True)

    error, (healthy,) = rig.run(both())
    assert error.code == "internal_error" and is_valid(SCHEMAS[0], healthy.text)


def test_leaving_aborts_the_request(rig):
    async def leave():
        request = request_for(record(text=STRING | {"minLength": 400}), [7], 100, "error")
        async with aclosing(rig.model.generate(request)) as batches:
            for _ in range(2):
                await anext(batches)
            assert rig.model.engine.llm.get_num_unfinished_requests() == 1
        await asyncio.sleep(0.1)
        assert rig.model.engine.llm.get_num_unfinished_requests() == 0

    rig.run(leave())
