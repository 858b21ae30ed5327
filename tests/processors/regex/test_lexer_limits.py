"""Strings whose languages are hard for llguidance's lexer, which must never give up on them."""

import json
import random
import re
from itertools import product

import pytest

from processors import compile_schema
from processors.regex.patterns import containing
from tests.driving import STRING, is_valid, passes, sample, text_of

SIDES = [{"pattern": side} for side in ("north", "south", "east", "west", "centre")]
LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"

# Each schema with a string that it holds, and one that it does not.
HARD = {
    "loose patterns under oneOf": ({"oneOf": SIDES}, "the north side", "northwest"),
    "and a length": ({"oneOf": SIDES, "maxLength": 40}, "east", "east" + "!" * 37),
    "of many kinds": (
        {"oneOf": [{"pattern": p} for p in ("[0-9]{3}", "[A-Z]{2}", "a.*b", "@", "(?i)foo")]},
        "x fOo",
        "FOO",
    ),
    "a loose pattern under not": (
        {"pattern": "end$", "not": {"pattern": "a.{12}b"}},
        "the end",
        "a" * 13 + "bend",
    ),
    "forbidden words": ({"pattern": r"^(?!.*(foo|bar))(?!.*  ).{3,200}\.$"}, "a b.", "a bar."),
    "host name": ({"pattern": rf"(?=^.{{4,253}}$)(^({LABEL}\.)+[a-z]{{2,63}}$)"}, "a.bc", "a-.bc"),
    "host name with optional dots": (
        {"pattern": r"^(?!-)(?!.*--)(([a-z0-9-]{1,63})\.?){1,10}[a-z]{2,63}$", "maxLength": 253},
        "a-b.org",
        "a." * 11 + "org",
    ),
}


@pytest.mark.parametrize("name", HARD)
def test_random_walks_meet_no_limit(vocabulary, name):
    keywords, good, bad = HARD[name]
    constraint = compile_schema(STRING | keywords, vocabulary)
    assert constraint.checked_after == ()
    assert passes(constraint, json.dumps(good)) and not passes(constraint, json.dumps(bad))
    for seed in range(2):
        tokens, matcher = sample(constraint, seed, limit=30, budget=30, liked=b"nsew.-")
        assert matcher.is_whole and is_valid(STRING | keywords, text_of(vocabulary, tokens))


def test_a_count_that_splits_too_many_ways_is_checked_afterwards(vocabulary):
    schema = STRING | {"pattern": rf"^(?!.*-$)({LABEL}\.?){{1,126}}{LABEL}$"}
    constraint = compile_schema(schema, vocabulary)
    assert constraint.checked_after == ("/pattern",)
    tokens, matcher = sample(constraint, seed=0, limit=80, budget=80, liked=b"e")
    assert matcher.is_whole and is_valid(schema, text_of(vocabulary, tokens))


def test_rewritten_counts_keep_their_language():
    rng = random.Random(0)
    texts = ["".join(each) for size in range(8) for each in product("a.", repeat=size)]
    for _ in range(150):
        run = rng.choice(["a", "[a.]"]) + rng.choice(["+", "*", "?", "{1,2}", "{0,3}", "{2,3}"])
        tail = rng.choice(["", r"\.?", r"\.*", r"(\.a)?", r"a?\.?", r"\."])
        pattern = f"^({run}{tail}){rng.choice(['+', '*', '{1,2}', '{0,3}', '{2,3}'])}$"
        term, is_exact = containing(pattern)
        assert is_exact
        assert list(filter(term.matches, texts)) == list(filter(re.compile(pattern).search, texts))
