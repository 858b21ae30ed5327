"""Warns of what is valid in a schema, but probably not what its author meant."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from processors.errors import shorten, show
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.keywords import ASSERTIONS, KEYWORDS, TYPES
from processors.schema.source.undescribed_keys import undescribed_keys
from processors.schema.verbatim_keyword import VERBATIM


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


# `id` and `not` are left out, as words such as "uid" and "note" are no misspellings of them.
_KEYWORDS_BY_LETTERS = {_letters(keyword): keyword for keyword in KEYWORDS - {"id", "not"}}
_MIN_KEYWORD_SIMILARITY = 0.85  # difflib's ratio: about one wrong letter in seven
_MIN_PROPERTY_SIMILARITY = 0.7
_MAX_PROPERTY_HINTS = 20  # Each compares a name with all of its object's properties.
_OTHER_LIBRARIES_NAMES = {  # what validation libraries call a keyword
    **dict.fromkeys(["min", "ge", "gte"], "minimum"),
    **dict.fromkeys(["max", "le", "lte"], "maximum"),
    **dict.fromkeys(["choices", "allowed"], "enum"),
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "regex": "pattern",
    "unique": "uniqueItems",
    "minlen": "minLength",
    "maxlen": "maxLength",
    "verbatim": VERBATIM,
}
_RULES_WITHOUT_EFFECT: list[tuple[str, Any]] = [
    *(("properties", {}), ("required", []), ("items", {})),
    *(("additionalProperties", True), ("additionalProperties", {})),
]


class LintWarning(NamedTuple):
    pointer: str
    detail: str


def likely_mistakes(source: ClientSchema) -> list[LintWarning]:
    return [
        *_unknown_keywords(source),
        *_required_non_properties(source),
        *_loose_decimals(source),
        *_lack_of_constraints(source),
    ]


def _unknown_keywords(source: ClientSchema) -> Iterator[LintWarning]:
    """Warns only if there is a hint. Most such keys are annotations, or turned off by a prefix."""
    for schema in source.subschemas:
        for key in schema:
            if key in KEYWORDS or key.startswith(("_", "@")) or not (hint := _hint(schema, key)):
                continue
            detail = f"{show(key)} is not a keyword, so it is ignored. {hint}"
            yield LintWarning(source.pointer(schema, key), detail)


def _hint(schema: dict[str, Any], key: str) -> str | None:
    keyword = _meant_keyword(key)
    if keyword and keyword not in schema:
        return f'Did you mean "{keyword}"?'
    if "properties" not in schema and not key.startswith("x-") and _is_typed_schema(schema[key]):
        return 'Does it belong in "properties"?'
    return None


def _is_typed_schema(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in TYPES


@cache
def _meant_keyword(key: str) -> str | None:
    letters = _letters(key)
    # A key with `x-` is another tool's extension, unless it looks like ours.
    names = {_letters(VERBATIM): VERBATIM} if key.startswith("x-") else _KEYWORDS_BY_LETTERS
    if letters in _OTHER_LIBRARIES_NAMES:
        return _OTHER_LIBRARIES_NAMES[letters]
    swaps = (letters[:i] + letters[i : i + 2][::-1] + letters[i + 2 :] for i in range(len(letters)))
    close = get_close_matches(letters, names, 1, _MIN_KEYWORD_SIMILARITY) or [
        s for s in swaps if s in names
    ]
    return names[close[0]] if close else None


def _required_non_properties(source: ClientSchema) -> Iterator[LintWarning]:
    for count, (schema, index, name, properties) in enumerate(undescribed_keys(source)):
        detail = f'{show(name)} is required, but it is not in "properties".'
        if count < _MAX_PROPERTY_HINTS:
            required = set(map(str, schema["required"]))
            candidates = {
                _letters(shorten(each)): each for each in properties if each not in required
            }
            close = get_close_matches(
                _letters(shorten(name)), candidates, 1, _MIN_PROPERTY_SIMILARITY
            )
            if close:
                detail += f" Did you mean {show(candidates[close[0]])}?"
        yield LintWarning(source.pointer(schema, "required", index), detail)


def _loose_decimals(source: ClientSchema) -> Iterator[LintWarning]:
    """pydantic writes `Decimal` as a number or a string, and the number's rules skip the string."""
    for schema in source.subschemas:
        branches = schema.get("anyOf")
        if not isinstance(branches, list) or not all(isinstance(each, dict) for each in branches):
            continue
        types = [each.get("type") for each in branches if each != {"type": "null"}]
        if types != ["number", "string"]:
            continue
        index, text = next(each for each in enumerate(branches) if each[1]["type"] == "string")
        if text.keys() <= {"type", "pattern"} and _takes_prose(text.get("pattern", "")):
            detail = (
                "this string branch takes text that is no number. If this is pydantic's Decimal, "
                'use Annotated[Decimal, WithJsonSchema({"type": "number"})].'
            )
            yield LintWarning(source.pointer(schema, "anyOf", index), detail)


def _takes_prose(pattern: str) -> bool:
    """Some of pydantic's patterns for a decimal are not anchored at their end."""
    try:
        term = containing(pattern).term
    except UnsupportedPatternError:
        return False
    return any(map(term.matches, ("unknown", "1 dollar", "1.5 dollars")))


def _lack_of_constraints(source: ClientSchema) -> Iterator[LintWarning]:
    root = source.root if isinstance(source.root, dict) else {}
    if source.tool is not None and root.get("properties") == {}:  # The tool takes no arguments.
        return
    rules = [
        (keyword, value)
        for schema in source.conjuncts(root, follow_references=True)
        for keyword, value in schema.items()
        if keyword in ASSERTIONS - {"allOf", "$ref"}
        and (keyword, value) not in _RULES_WITHOUT_EFFECT
    ]
    if not rules:
        yield LintWarning("", "this schema constrains nothing: every JSON value satisfies it.")
    elif all(rule == ("type", "object") for rule in rules):
        yield LintWarning("", "this schema constrains no field: every object satisfies it.")
