import random
from functools import partial

import numpy as np
import pytest

from processors import compile_schema
from processors.transformers.rows import Row
from tests.driving import INTEGER, STRING, array, record

WORDS = array({"enum": ["a", "ab", "b"]}, uniqueItems=True)
SCHEMAS = [
    record(words=WORDS, n=INTEGER | {"multipleOf": 7, "maximum": 99, "minimum": 0}),
    {"type": "object", "propertyNames": {"maxLength": 1}, "additionalProperties": WORDS},
    array(STRING | {"pattern": "^[ab]{2,3}$"}, maxItems=3),
]


@pytest.mark.parametrize("budget", [None, 24])
@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_row_that_goes_back_and_astray_masks_as_a_fresh_one(vocabulary, schema, budget):
    new_matcher = partial(compile_schema(schema, vocabulary).start, budget, lone_brackets=False)
    row, tokens, dice = Row(new_matcher), [], random.Random(0)
    for _ in range(120):
        roll = dice.random()
        if roll < 0.15:
            tokens = tokens[: dice.randrange(len(tokens) + 1)]
        else:
            choices = range(vocabulary.size) if roll < 0.2 else row.allowed().nonzero()[0]
            tokens = [*tokens, int(dice.choice(choices))]
        row.follow(tokens)
        fresh = Row(new_matcher)
        fresh.follow(tokens)
        assert np.array_equal(row.allowed(), fresh.allowed()), tokens
