"""A relay, told only what the engine knows, says what a sequence finds out with its matcher."""

from random import Random

import pytest

from deployments.protocol.events import Transcript
from deployments.protocol.requests import Format
from deployments.replica.output.passthrough import PassthroughDetokenizer, output_processor_for
from deployments.replica.output.processor import Output, Sequence
from processors.reply.tokens import SampledToken
from processors.tokens import bitmask
from tests.deployments.replica.scripted import marked_vocabulary, plan_for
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
        matcher.fill(mask)
        allowed = bitmask.unpack(mask, vocabulary.size)
        usual = [token for token in liked if allowed[token] and random.random() < 0.2]
        token = int((matcher.forced() or usual or [random.choice(allowed.nonzero()[0])])[0])
        matcher.advance(token)
        reply.append((token, matcher.is_over or (token in ends and not plan.sampling.ignore_eos)))
    return reply


def followed(follower, reply, random):
    transcript, rest = Transcript(1), reply[len(follower.tokens) :]
    while not follower.is_finished:
        size = random.randint(1, 4)
        batch, rest = rest[:size], rest[size:]
        follower.receive(Output([token for token, _ in batch], None, batch[-1][1]))
        for event in follower.take() if random.random() < 0.7 else ():
            transcript.add(event)
    follower.conclude()
    for event in (*follower.take(), follower.finish):
        transcript.add(event)
    return transcript.choices[0].text, transcript.choices[0].finish


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_it_gives_the_text_and_the_finish_of_a_sequence(schema):
    reasons = set()
    for seed in range(40):
        random = Random(seed)
        budget, ignores = random.choice([5, 6, 8, 12, 60]), random.random() < 0.3
        plan = plan_for(marked_vocabulary(), schema=schema, budget=budget, ignore_eos=ignores)
        plan = plan._replace(jumps=random.random() < 0.8)
        relay, reply = output_processor_for(0, plan), random_reply(plan, random)
        assert isinstance(relay, PassthroughDetokenizer)
        text, finish = followed(relay, reply, random)
        assert (text, finish) == followed(Sequence(0, plan), reply, random)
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
        {"schema": PERSON, "budget": 2},
        {"schema": {"const": "nothing is left to the model"}},
        {"schema": record(**{"a b " * 300: INTEGER}), "budget": 2000},
    ],
    ids=lambda needs: "-".join(needs),
)
def test_a_reply_that_needs_following_gets_a_sequence(needs):
    assert isinstance(output_processor_for(0, plan_for(marked_vocabulary(), **needs)), Sequence)


def test_a_sequence_takes_no_token_after_its_end():
    vocabulary = marked_vocabulary()
    sequence = Sequence(0, plan_for(vocabulary, stop=("two",)))
    assert sequence.receive(Output(vocabulary.encode("one two three")))
    assert sequence.reader.steps == list(map(SampledToken, vocabulary.encode("one two")))
