"""Random schemas against `jsonschema`: no leak, no false refusal, no trap."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from processors import SchemaError, compile_schema
from processors.regex.patterns import containing
from processors.regex.search import shortest
from processors.regex.terms import both, other_than, word
from tests.driving import is_valid, passes, sample, text_of
from tests.processors.strategies import schemas, values


@settings(max_examples=300)
@given(schemas, st.lists(values, min_size=8, max_size=8))
def test_the_masks_pass_no_invalid_value(vocabulary, schema, instances):
    texts = [json.dumps(instance, ensure_ascii=False) for instance in instances]
    try:
        constraint = compile_schema(schema, vocabulary, extra_keys=True)
    except SchemaError as error:
        assert error.code == "unsatisfiable_schema"
        assert not any(is_valid(schema, text) for text in texts)
        return
    for instance, text in zip(instances, texts, strict=True):
        if passes(constraint, text):
            assert constraint.checked_after or is_valid(schema, text)
        elif not isinstance(instance, dict | list):  # only containers have departures
            assert not is_valid(schema, text)


@settings(max_examples=200)
@given(
    schemas,
    st.integers(0, 30),
    st.integers(0, 99),
    st.sampled_from(["spaced", "compact", "flexible"]),
    st.booleans(),
)
def test_closing_ends_valid_within_any_budget(
    vocabulary, schema, spare, seed, whitespace, extra_keys
):
    try:
        constraint = compile_schema(
            schema, vocabulary, whitespace=whitespace, extra_keys=extra_keys
        )
        budget = constraint.smallest_budget + spare
    except SchemaError as error:
        assert error.code == "unsatisfiable_schema"
        return
    tokens, matcher = sample(constraint, seed, budget, budget)
    assert matcher.is_whole
    assert constraint.checked_after or is_valid(schema, text_of(vocabulary, tokens))


atoms = st.sampled_from(
    ["a", "b", ".", "[^a]", r"\d", r"\w", "^", "$", "(?=a)", "(?!ab)", "(?<=a)", r"\b"]
)
patterns = st.recursive(
    atoms,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("(?:{}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}?"]))
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(patterns, st.lists(st.text("ab1 ", max_size=5), min_size=10, max_size=10))
def test_patterns_agree_with_a_backtracking_engine(pattern, texts):
    term, is_exact = containing(pattern)
    for text in texts:
        expected = bool(re.search(pattern, text, re.ASCII))
        assert term.matches(text) == expected or (not is_exact and not expected), text


@settings(max_examples=200)
@given(patterns)
def test_assembling_a_shortest_text_agrees_with_searching_for_it(pattern):
    term, _ = containing(f"^(?:{pattern})$")
    searched = shortest(both(term, other_than(word("absent!"))))
    assert shortest(term) == searched and (searched is None or term.matches(searched))
