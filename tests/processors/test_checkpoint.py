"""A matcher that has followed draft tokens and gone back makes the masks of one that never did."""

from random import Random

import numpy as np
import pytest

from processors import compile_object, compile_schema
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import END, OutputStructure, Segment, document_structure
from processors.tokens import bitmask
from tests.driving import BOOLEAN, INTEGER, STRING, after, array, record, tokens_of

SCHEMAS = {
    "record": record(name=STRING | {"maxLength": 8}, shade={"enum": ["dark red", "dark blue"]}),
    "unique items": array({"enum": ["a", "b", 1, [2]]}, uniqueItems=True, minItems=3),
    "open keys": {"type": "object", "additionalProperties": INTEGER | {"multipleOf": 7}},
    "union": {"anyOf": [record(a=STRING), record(b=STRING, c=BOOLEAN), array(STRING)]},
    "number": INTEGER,
    "any object": None,
}
THINK_THEN_CALLS = OutputStructure(
    (
        Segment("free", "reasoning", "</think>", (1,), limit=3),
        Segment("fixed", "marker", "<call>\n", (2,)),
        Segment("document", "calls", "", (3,)),
        Segment("fixed", "marker", "</call>", (END, 1)),
    ),
    (0, 1),
)


def mask_of(matcher, vocabulary):
    mask = np.empty(vocabulary.mask_words, np.uint32)
    matcher.mask().write(mask)
    return mask


def _punctuation(vocabulary):
    return vocabulary.where(lambda text: any(byte in text for byte in b'",]}'))


def draw(random, mask, vocabulary):
    liked = mask & vocabulary.cached(_punctuation)
    return random.choice(
        bitmask.tokens_in(liked if liked.any() and random.random() < 0.6 else mask)
    )


@pytest.mark.parametrize(
    "structure", [document_structure(""), THINK_THEN_CALLS], ids=["alone", "segments"]
)
@pytest.mark.parametrize("name", SCHEMAS)
def test_drafts_leave_no_trace(vocabulary, name, structure):
    schema = SCHEMAS[name]
    constraint = compile_schema(schema, vocabulary) if schema else compile_object(vocabulary)
    for random in map(Random, range(2)):
        drafting, plain = (ReplyMatcher(structure, {"": constraint}, vocabulary) for _ in "ab")
        for _ in range(40):
            restore = drafting.checkpoint()
            for _ in range(random.randrange(4)):
                drafting.advance(draw(random, mask_of(drafting, vocabulary), vocabulary))
            mask_of(drafting, vocabulary)
            restore()
            mask = mask_of(plain, vocabulary)
            assert np.array_equal(mask_of(drafting, vocabulary), mask)
            assert (drafting.forced(), drafting.is_over) == (plain.forced(), plain.is_over)
            token = draw(random, mask, vocabulary)
            assert drafting.advance(token) == plain.advance(token)


@pytest.mark.parametrize("lead", ["", '{"k":', '{"k": '])
def test_a_drafts_mask_is_not_reused_in_a_twin_state_of_another_branch(vocabulary, lead):
    ends, goes_on = record(k={"const": 1}, s=STRING), record(k={"const": 2}, s=STRING, n=INTEGER)
    constraint = compile_schema({"anyOf": [ends, goes_on]}, vocabulary)
    matcher = after(constraint, lead)

    def write(text):
        for token in tokens_of(vocabulary, text.removeprefix(lead)):
            matcher.advance(token)
        return matcher.allowed()

    restore = matcher.checkpoint()
    write('{"k": 1, "s": "x')
    restore()
    text = '{"k": 2, "s": "x'
    assert np.array_equal(write(text), after(constraint, text).allowed())
