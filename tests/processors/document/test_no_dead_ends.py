"""Whatever the masks allow can be finished, and `jsonschema` accepts the result."""

from random import Random

import numpy as np
import pytest

from benchmarks.walks import Walk
from processors import SchemaError, compile_schema
from processors.document.endings import EndingSearch
from processors.tokens import bitmask
from tests.driving import is_valid
from tests.processors.guarded_schemas import guarded_schema
from tests.processors.multi_step import multi_step_vocabulary

WHITESPACE = ["compact", "spaced", "flexible"]


def generated(seeds, vocabulary, whitespace):
    """Each seed's schema with its constraint, if it has a value."""
    for seed in seeds:
        random = Random(f"{seed} {whitespace}")
        schema = guarded_schema(random)
        options = {"key_order": random.choice(["auto", "schema", "any"]), "whitespace": whitespace}
        try:
            constraint = compile_schema(schema, vocabulary, extra_keys=seed % 3 == 0, **options)
        except SchemaError as error:
            assert error.code == "unsatisfiable_schema", schema
        else:
            yield seed, schema, constraint


def check_walk(seed, schema, constraint, has_budget):
    random = np.random.default_rng(seed)
    budget = constraint.smallest_budget + int(random.integers(40)) if has_budget else None
    walk = Walk(constraint, budget, random)
    try:
        text = walk.run(budget or 40)
        assert constraint.checked_after or is_valid(schema, text)
    except Exception as error:
        error.add_note(f"seed {seed}, budget {budget}, after {walk.text!r} under {schema}")
        raise


def check_masks(seed, schema, constraint):
    """Guards skip most tokens, and share verdicts. Here each token gets a whole search."""
    vocabulary, parser, random = constraint.vocabulary, constraint.parser, Random(seed)
    matcher, backend, text = constraint.start(), constraint.new_backend(), b""
    grammatical = np.empty(vocabulary.mask_words, np.uint32)
    while not matcher.is_over and len(text) < 40:
        allowed = matcher.allowed()
        backend.fill(grammatical)
        tokens = [t for t in bitmask.tokens_in(grammatical) if vocabulary.tokens[t]]
        longer = [t for t in tokens if len(vocabulary.tokens[t]) > 1]
        for token in longer + random.sample(tokens, min(len(tokens), 12)):
            after = parser.parse(matcher.position, vocabulary.tokens[token])
            has_ending = bool(after and EndingSearch(parser).ending(after))
            assert allowed[token] == has_ending, (seed, schema, text, vocabulary.tokens[token])
        liked = [token for token in longer if allowed[token]]
        token = random.choice(liked if liked and random.random() < 0.8 else allowed.nonzero()[0])
        if not vocabulary.tokens[token]:
            return
        matcher.advance(int(token))
        backend.consume([int(token)])
        text += vocabulary.tokens[token]


@pytest.mark.parametrize("has_budget", [False, True])
@pytest.mark.parametrize("whitespace", WHITESPACE)
def test_random_walks_end_in_valid_documents(vocabulary, whitespace, has_budget):
    cases = [
        *generated(range(40), multi_step_vocabulary(), whitespace),
        *generated(range(40, 48), vocabulary, whitespace),
    ]
    assert len(cases) > 30
    for case in cases:
        check_walk(*case, has_budget)


@pytest.mark.parametrize("whitespace", WHITESPACE)
def test_a_token_is_allowed_exactly_if_an_ending_follows_it(whitespace):
    cases = list(generated(range(100, 112), multi_step_vocabulary(), whitespace))
    assert len(cases) > 6
    for case in cases:
        check_masks(*case)
