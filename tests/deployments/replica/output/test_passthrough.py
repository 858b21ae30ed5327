"""A passthrough detokenizer, given no reports, says what a sequence says with them."""

from random import Random

import pytest

from deployments.protocol.events import Transcript
from deployments.protocol.requests import Format
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.families import FAMILIES
from deployments.replica.output.output_processor import ParsingProcessor, output_processor_for
from deployments.replica.output.passthrough import PassthroughDetokenizer
from processors.masking.cursor import Cursor
from processors.reply.matcher import ReplyMatcher
from processors.reply.tokens import TokenLogprobs
from processors.tokens import bitmask
from tests.deployments.replica.scripted import (
    calls_of,
    marked_vocabulary,
    plan_for,
    reported,
    sequence_for,
)
from tests.driving import BOOLEAN, INTEGER, STRING, array, record

PERSON = record(name=STRING | {"maxLength": 6}, age=INTEGER, ok=BOOLEAN)
SCHEMAS = [
    PERSON,
    array({"enum": ["é😀", "b"]}, maxItems=3),
    INTEGER | {"minimum": 0, "maximum": 999},
    Format("regex", "id-[0-9]{1,3}", ""),
    Format("object", "", ""),
    None,
]


def random_reply(plan, random):
    """Each token, and whether the engine would stop after it."""
    vocabulary, matcher, reply = plan.vocabulary, plan.matcher(), []
    mask, ends = bitmask.pack([False] * vocabulary.size), vocabulary.end_tokens
    liked = [*ends, *list(vocabulary.controls)[:6], *vocabulary.tokenize("😀".encode())]
    liked += [token for mark in '"},]' for token in vocabulary.encode(mark)]
    while len(reply) < plan.budget and not (reply and reply[-1][1]):
        matcher.mask().write(mask)
        allowed = bitmask.unpack(mask, vocabulary.size)
        usual = [token for token in liked if allowed[token] and random.random() < 0.2]
        token = int((matcher.forced() or usual or [random.choice(allowed.nonzero()[0])])[0])
        matcher.advance(token)
        reply.append((token, matcher.is_over or (token in ends and not plan.sampling.ignore_eos)))
    return reply


def followed(plan, processor, reply, random):
    transcript, start = Transcript(1), len(processor.tokens)
    rest = list(
        zip(reported(plan, [token for token, _ in reply], start), reply[start:], strict=True)
    )
    while not processor.is_finished:
        size = random.randint(1, 4)
        batch, rest = rest[:size], rest[size:]
        steps, (_, (_, stops)) = [step for step, _ in batch], batch[-1]
        tokens = [step.token for step in steps]
        processor.receive(EngineOutput(tokens, steps, "stop" if stops else None))
        for event in processor.take() if random.random() < 0.7 else ():
            transcript.add(event)
    processor.finalize()
    for event in (*processor.take(), processor.finish):
        transcript.add(event)
    return transcript.choices[0].text, transcript.choices[0].finish


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_it_gives_the_text_and_the_finish_of_a_sequence(schema):
    reasons = set()
    for seed in range(40):
        random = Random(seed)
        budget, ignores = random.choice([5, 6, 8, 12, 60]), random.random() < 0.3
        plan = plan_for(marked_vocabulary(), schema=schema, budget=budget, ignore_eos=ignores)
        plan = plan._replace(may_jump=random.random() < 0.8)
        passthrough, reply = (
            output_processor_for(0, plan, plan.opening()),
            random_reply(plan, random),
        )
        assert isinstance(passthrough, PassthroughDetokenizer)
        text, finish = followed(plan, passthrough, reply, random)
        assert (text, finish) == followed(plan, sequence_for(plan), reply, random)
        reasons.add(finish.reason)
    assert "stop" in reasons


@pytest.mark.parametrize(
    "needs",
    [
        {"stop": ("x",)},
        {"stop_token_ids": (5,)},
        {"logprobs": 0},
        {"skip_special_tokens": False},
        {"tools": "auto"},
        {"thinking": "open"},
        {"schema": PERSON, "close": True},
        {"schema": PERSON, "confidence": True},
    ],
    ids=lambda needs: "-".join(needs),
)
def test_a_reply_that_needs_following_gets_a_sequence(needs):
    plan = plan_for(marked_vocabulary(), **needs)
    assert isinstance(output_processor_for(0, plan, plan.opening()), ParsingProcessor)


@pytest.mark.parametrize(
    "needs", [{"schema": PERSON, "budget": 2}, {"schema": {"const": "all of it is forced"}}]
)
def test_a_reply_that_ends_in_its_opening_is_not_parsed_and_says_the_same(needs):
    plan = plan_for(marked_vocabulary(), **needs)
    passthrough = output_processor_for(0, plan, plan.opening())
    assert passthrough.is_finished and not isinstance(passthrough, ParsingProcessor)
    assert followed(plan, passthrough, [], Random(0)) == followed(
        plan, sequence_for(plan), [], Random(0)
    )


def test_a_sequence_takes_no_token_after_its_end():
    vocabulary = marked_vocabulary()
    plan = plan_for(vocabulary, stop=("two",))
    sequence, tokens = sequence_for(plan), vocabulary.encode("one two three")
    assert sequence.receive(EngineOutput(tokens, reported(plan, tokens)))
    assert sequence.tokens == vocabulary.encode("one two")


def test_a_sequence_that_revises_nothing_runs_no_matcher(monkeypatch):
    vocabulary = marked_vocabulary()
    plan = plan_for(vocabulary, "qwen3_coder", "auto", thinking="open", confidence=True)
    call = FAMILIES["qwen3_coder"].written([("add", '{"a": 1, "b": 2}')])
    tokens = vocabulary.encode(f"hm</think>\n\n{call}") + list(vocabulary.end_tokens)
    opening = plan.opening()
    steps = [each._replace(logprobs=TokenLogprobs(-1, ())) for each in reported(plan, tokens)]
    monkeypatch.delattr(ReplyMatcher, "advance")
    monkeypatch.delattr(Cursor, "advance")
    sequence, transcript = ParsingProcessor(0, plan, opening), Transcript(1)
    assert sequence.receive(EngineOutput(tokens, steps))
    sequence.finalize()
    for event in (*sequence.take(), sequence.finish):
        transcript.add(event)
    (choice,) = transcript.choices
    assert (choice.reasoning, calls_of(choice)) == ("hm", [("add", {"a": 1, "b": 2})])
    assert set(choice.finish.fields.ratings) == {"0#/a", "0#/b"}
