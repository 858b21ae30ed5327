"""Random schemas and values over so few names and numbers that they often meet."""

from hypothesis import strategies as st

names = st.sampled_from(["a", "b", "ab", 'q"'])
small = st.integers(0, 3)
scalars = st.sampled_from([None, True, False, -1, 0, 1, 2, 6, 1.5, "", "a", "b", "ab", "é\n"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)
_patterns = st.sampled_from(["^a", "b$", "^[ab]*$", "^(?!ab)", "."])
_kinds = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
_PLAIN = {
    "type": _kinds | st.lists(_kinds, min_size=1, max_size=3, unique=True),
    "enum": st.lists(values, min_size=1, max_size=3),
    "const": values,
    "multipleOf": st.sampled_from([2, 3, 0.5]),
    "pattern": _patterns,
    "required": st.lists(names, max_size=2, unique=True),
    "uniqueItems": st.just(True),
    "dependentRequired": st.dictionaries(names, st.lists(names, max_size=1), max_size=2),
}
_PLAIN |= dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], small)
_PLAIN |= {
    f"{end}{what}": small for end in ("min", "max") for what in ("Length", "Items", "Properties")
}


def _some_of(keywords):
    chosen = st.lists(st.sampled_from(sorted(keywords)), min_size=1, max_size=4, unique=True)
    return chosen.flatmap(lambda keys: st.fixed_dictionaries({key: keywords[key] for key in keys}))


def _compound(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    single = [
        "not",
        "if",
        "then",
        "else",
        "items",
        "contains",
        "additionalProperties",
        "propertyNames",
    ]
    keywords = dict.fromkeys(single, inner) | dict.fromkeys(
        ["allOf", "anyOf", "oneOf", "prefixItems"], several
    )
    keywords["properties"] = keywords["dependentSchemas"] = st.dictionaries(
        names, inner, max_size=3
    )
    keywords["patternProperties"] = st.dictionaries(_patterns, inner, max_size=2)
    return st.builds(dict.__or__, _some_of(keywords), _some_of(_PLAIN) | st.just({}))


schemas = st.recursive(_some_of(_PLAIN) | st.booleans(), _compound, max_leaves=6)
