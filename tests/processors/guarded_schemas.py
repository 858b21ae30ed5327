"""Seeded schemas in which distinct values, keys or multiples are scarce."""

from tests.driving import BOOLEAN, INTEGER, STRING

NAMES = ["a", "b", "ab", "", "é"]
SCALARS = [
    STRING,
    INTEGER,
    BOOLEAN,
    {"type": "null"},
    {"const": "a"},
    {"enum": ["a", "ab", "b"]},
    {"enum": ["a", 1, {}, []]},
    {"enum": [1, 10, 12, 1.5]},
    STRING | {"maxLength": 1},
    STRING | {"maxLength": 0},
    STRING | {"pattern": "^[ab]{1,2}$"},
    STRING | {"pattern": "^(a|b.*)$"},
    INTEGER | {"minimum": 0, "maximum": 2},
    INTEGER | {"multipleOf": 5},
    INTEGER | {"multipleOf": 7, "minimum": 10, "maximum": 30},
    {"type": "number", "minimum": 1, "maximum": 1},
    {"type": "number", "multipleOf": 0.5, "minimum": 0, "maximum": 1},
    {"type": "number", "multipleOf": 0.3},
]
KEYS = [
    {"enum": ["a", "b"]},
    {"enum": NAMES},
    {"maxLength": 1},
    {"pattern": "^[ab]$"},
    {"pattern": "^[ab]+$"},
]


def guarded_schema(random, depth=3):
    def inner():
        return guarded_schema(random, depth - 1)

    def some(**keywords):
        """Each keyword has its chance of being there, and a way to make its value."""
        return {key: make() for key, (odds, make) in keywords.items() if random.random() < odds}

    def count():
        return random.randrange(4)

    def names():
        return random.sample(NAMES, count())

    kinds = ["scalar"] * (3 - depth) * 2 + ["array", "array", "object", "object", "union"]
    kind = random.choice(kinds) if depth else "scalar"
    if kind == "scalar":
        return dict(random.choice(SCALARS))
    if kind == "union":
        return {random.choice(["anyOf", "anyOf", "oneOf"]): [inner(), inner()]}
    if kind == "array":
        return {"type": "array", "items": inner()} | some(
            uniqueItems=(0.8, lambda: True),
            minItems=(0.4, count),
            maxItems=(0.2, lambda: 1 + count()),
            prefixItems=(0.2, lambda: [inner(), inner()]),
            contains=(0.1, inner),
        )
    return {"type": "object"} | some(
        properties=(0.7, lambda: {name: inner() for name in names()}),
        required=(0.4, names),
        additionalProperties=(0.6, lambda: random.choice([inner(), inner(), False])),
        propertyNames=(0.35, lambda: random.choice(KEYS)),
        minProperties=(0.25, count),
        maxProperties=(0.15, lambda: 1 + count()),
        **{"not": (0.1, lambda: {"additionalProperties": inner()})},
    )
