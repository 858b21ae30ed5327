"""Numbers under bounds and `multipleOf`, against exact arithmetic."""

import json
import random
from decimal import Decimal
from fractions import Fraction
from itertools import product

import pytest

from processors import Constraint, SchemaError, compile_schema
from processors.compile import schema_grammar
from processors.regex import search
from processors.regex.terms import both
from processors.schema import final_check
from processors.schema.scalars import numbers
from processors.schema.scalars.intervals import Bound
from processors.schema.source.client_schema import ClientSchema
from tests.driving import INTEGER, NUMBER, after, is_valid, passes, sample, text_of


@pytest.mark.parametrize(
    ("bounds", "good", "bad"),
    [
        (
            {"minimum": 1},
            ["6.02e23", "6.02E+23", "602e21", "1e+06", "12e3", "1e0", "0.1e1", "10e-1"],
            ["0.99e0", "9e-1", "-1e5", "0e5"],
        ),
        (
            {"minimum": 1e-12, "maximum": 0.1},
            ["5e-7", "5E-07", "0.5e-3", "1e-12", "1.0e-1", "100e-3"],
            ["9.99e-13", "1.00000000000000000001e-1", "5e7", "0e-7"],
        ),
        (
            {"exclusiveMinimum": -2.5e3, "exclusiveMaximum": 0},
            ["-2.49e3", "-1e-300"],
            ["-2.5e3", "-25e2", "-0e1", "1e-9"],
        ),
    ],
)
def test_exponents_pass_within_exact_bounds(vocabulary, bounds, good, bad):
    schema = NUMBER | bounds
    constraint, source = compile_schema(schema, vocabulary), ClientSchema(json.dumps(schema))
    for text in good + bad:
        assert passes(constraint, text) == (text in good), text
        assert source.validator.is_valid(final_check.parse(text)) == (text in good), text


def random_decimal(rng):
    digits = rng.choice(["0", "1", "1", "25", "7", "99", "105", "3001"])
    return Decimal(f"{rng.choice('+++-')}{digits}e{rng.choice([-13, -4, -2, -1, 0, 0, 1, 8, 95])}")


def spellings_near(rng, value):
    for nudge in ("0", "0", "1e-9", "-1e-9", "0.3", "-0.3", "9", "-0.9", "-2"):
        near = value * (1 + Decimal(nudge))
        exponent = near.adjusted() + rng.randint(-12, 12)
        mantissa = f"{near.scaleb(-exponent).normalize():f}"
        padding = "0" * rng.randrange(3) if "." in mantissa else ""
        yield f"{mantissa}{padding}{rng.choice('eE')}{exponent:{rng.choice(['', '+', '+03'])}}"
        yield f"{near.normalize():f}"


def test_every_spelling_is_judged_by_its_value():
    rng = random.Random(0)
    for _ in range(150):
        low, high = sorted(Bound(random_decimal(rng), rng.random() < 0.5) for _ in range(2))
        bounds = rng.choice([[(low, True)], [(high, False)], *[[(low, True), (high, False)]] * 2])
        term = numbers.within(numbers.interval(bounds), exponents=True)
        for text in (*spellings_near(rng, low.value), *spellings_near(rng, high.value)):
            value = Decimal(text)
            expected = all(
                bound.inclusive if value == bound.value else (value > bound.value) == above
                for bound, above in bounds
            )
            is_signed_zero = value.is_signed() and not value
            expected &= not (is_signed_zero and any(above for _, above in bounds))
            assert term.matches(text) == expected, (bounds, text)


@pytest.mark.parametrize(
    "bounds",
    [
        {"minimum": 1e-12, "maximum": 0.1},
        {"exclusiveMinimum": 10, "exclusiveMaximum": 10.5},
        {"minimum": -90, "maximum": 90},
        {"maximum": -1.7e300},
    ],
)
def test_random_walks_stay_within_the_bounds(vocabulary, bounds):
    constraint = compile_schema(NUMBER | bounds, vocabulary)
    for seed in range(8):
        tokens, matcher = sample(constraint, seed, 400, liked=b"eE-")
        assert matcher.is_whole and is_valid(NUMBER | bounds, text_of(vocabulary, tokens))


@pytest.mark.parametrize(
    "schema",
    [
        NUMBER | {"minimum": 2, "maximum": 1},
        NUMBER | {"exclusiveMinimum": 1, "maximum": 1},
        NUMBER | {"minimum": 1, "maximum": 6.5, "multipleOf": 7},
        INTEGER | {"minimum": 1, "maximum": 10**8, "multipleOf": 0.123456789},
    ],
)
def test_an_empty_range_is_proven_empty(vocabulary, schema):
    with pytest.raises(SchemaError) as refusal:
        compile_schema(schema, vocabulary)
    assert refusal.value.code == "unsatisfiable_schema"


def test_the_search_for_a_multiple_finds_a_shortest_one():
    rng = random.Random(0)
    short = ["".join(each) for size in range(4) for each in product("-.0123456789", repeat=size)]
    for _ in range(120):
        step = Decimal(rng.choice(["7", "0.25", "13.5", "103", "0.03", "2.125", "40"]))
        low = Decimal(rng.randint(-3000, 3000)).scaleb(-rng.randrange(3))
        high = low + rng.choice([1, 20, 5000])
        values = numbers.interval([(Bound(low, True), True), (Bound(high, False), False)])
        kind = rng.choice([numbers.integer(), numbers.number()])
        term = both(kind, numbers.within(values, exponents=False), numbers.multiples(step))
        start = f"{low + 1:f}"[: rng.randrange(5)]
        rest = term.after(start)
        found, listed = search.shortest(rest), next(filter(rest.matches, short), None)
        assert not search.hit_search_limit(rest)
        assert listed is None or len(found) == len(listed), (step, low, high, start)
        if found is not None:
            value = Fraction(start + found)
            assert rest.matches(found) and low <= value < high and value % Fraction(step) == 0


@pytest.mark.parametrize(
    ("kind", "step", "start"),
    [(numbers.integer(), "0.123456789", "5"), (numbers.number(), "9876543.21", "1000000000003")],
)
def test_a_large_step_takes_little_search(kind, step, start):
    rest = both(kind, numbers.multiples(Decimal(step))).after(start)
    assert Fraction(start + search.shortest(rest)) % Fraction(step) == 0
    assert search.fuel_needed(rest) < 3000


@pytest.mark.parametrize("rules", [{}, {"multipleOf": 0.01}, {"maximum": 5}])
def test_a_minimum_of_zero_masks_the_sign(vocabulary, rules):
    constraint = compile_schema(NUMBER | {"minimum": 0} | rules, vocabulary)
    assert not constraint.start().allowed()[vocabulary.encode("-")[0]]
    assert passes(constraint, "0") and passes(constraint, "0.00")


def test_a_negative_minimum_leaves_no_signed_zero(vocabulary):
    constraint = compile_schema(NUMBER | {"minimum": -0.001}, vocabulary)
    assert not any(passes(constraint, text) for text in ("-0", "-0.00", "-0e1"))
    assert passes(constraint, "-0.0005") and not after(constraint, "-0.0").is_whole


@pytest.mark.parametrize("digits", [numbers.MAX_DIGITS, 302])
def test_no_exponent_takes_a_number_out_of_a_doubles_range(digits):
    mantissas = ["1", "2", "9.99", "33", "0.1", "0." + "0" * 38 + "1", "9" * 40, "9" * 300]
    texts = (f"{mantissa}e{exponent}" for mantissa in mantissas for exponent in range(-999, 999))
    allowed = list(filter(numbers.number(digits).matches, texts))
    assert all(0 < float(text) < float("inf") for text in allowed)
    assert {"1e-323", "9.99e-324", "9.99e307", "33e-279"} <= set(allowed)


LONG = "12345678901234567.89"


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        (f'"enum": [{LONG}]', LONG, "12345678901234568"),
        (f'"oneOf": [{{"const": {LONG}}}, {{"type": "null"}}]', LONG, "12345678901234568"),
        (f'"maximum": {LONG}', LONG, "12345678901234567.9"),
        (f'"exclusiveMinimum": {LONG}', "12345678901234567.9", LONG),
        ('"multipleOf": 0.10000000000000001', "0.3", "0.35"),
    ],
)
def test_a_schemas_own_numbers_keep_their_digits(vocabulary, rules, good, bad):
    source = ClientSchema(f"{{{rules}}}")
    constraint = Constraint(schema_grammar(source, "spaced", False), vocabulary)
    assert passes(constraint, good) and source.validator.is_valid(final_check.parse(good))
    assert not passes(constraint, bad) and not source.validator.is_valid(final_check.parse(bad))


@pytest.mark.parametrize("number", ["1e-400", "1e400"])
def test_a_schemas_number_beyond_a_double_is_refused(number):
    with pytest.raises(SchemaError, match="beyond the range of a double"):
        ClientSchema(f'{{"maximum": {number}}}')
