"""Patterns of every dialect, which the masks and the final check must read alike."""

import json
import random
import re

import pytest

from processors import SchemaError, compile_schema
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.regex.syntax import parse
from processors.schema.source.client_schema import ClientSchema
from tests.driving import STRING, passes, record

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}

# Each pattern with strings that it is found in, and strings that it is not.
FOREIGN = {
    r"^[[:alnum:]]+$": (["ab12"], ["a]", "a b"]),
    r"^[[:upper:][:digit:]_-]+$": (["A-1_"], ["a"]),
    r"^[[:^alpha:]][^[:space:]]$": (["1a"], ["aa", "1 "]),
    r"^[\w-.]+$": (["my-notes.txt"], ["a b", "a,"]),
    r"^[.-\d]+$": (["1-.2"], ["/"]),
    r"^[^]]+$": (["a[b"], ["a]"]),
    r"^[]a]+$": (["]a"], ["b"]),
    r"^[^][]+$": (["ab"], ["[", "]"]),
    r"^[-a-z0-9_]+\Z": (["blue-door"], ["blue-door\n", "blueZ"]),
    r"\Aab\z": (["ab"], ["cab", "abc"]),
    r"(?i)^abc$": (["aBC"], ["abd"]),
    r"^(?i)é[^b]$": (["Éa"], ["éB"]),
    r"^a(?i:b)c$": (["aBc"], ["Abc", "abC"]),
    r"^(a(?i)b|c)d$": (["aBd", "Cd"], ["abD"]),
    r"(?i)^a(?-i)b$": (["Ab"], ["AB"]),
    r"(?s)^a.b$": (["a\nb"], ["ab"]),
    r"(?m)^b$": (["a\nb\nc", "b"], ["ab", "bc"]),
    "(?x) ^ a + \\  [ ] b # a comment\n $": (["aa  b"], ["ab"]),
    r"(?u)^\w\d$": (["é\u0667"], ["-1"]),
    r"^(?P<year>\d{4})-(?'month'\d\d)$": (["2024-01"], ["24-01"]),
    r"^a(?#note)+$": (["aa"], [""]),
    r"^{\w+}$": (["{id}"], ["id"]),
    r"^a{b}{}{,}{1,x}]$": (["a{b}{}{,}{1,x}]"], ["a"]),
    r"^a{,2}$": (["", "aa"], ["aaa"]),
    r"^a{2}{3}$": (["a" * 6], ["aa"]),
    r"^\pL\p{^L}\p{IsGreek}$": (["é1\u03b1"], ["11\u03b1", "é1a"]),
    r"^\x{e9}\U0001F600\N{BULLET}\101\e\_\:\<$": (["é😀•A\x1b_:<"], ["e"]),
    r"^\Qa.*\E+$": (["a.**"], ["ab"]),
    r"^[a-z&&[^aeiou]]+$": (["xyz"], ["a", "&", "x]"]),
    r"^[a-z--[aeiou]]+$": (["xyz"], ["a", "-"]),
    r"^[\w--\d][\p{L}&&\p{Greek}]$": (["a\u03b1"], ["1\u03b1", "aa"]),
    r"^[a-z-[aeiou]]+$": (["xyz"], ["a", "-"]),
    r"^[^a-c-[x]]$": (["d"], ["a", "x"]),
    r"^\ud83d[\ude00-\ude4f]$": (["😀"], ["🧭"]),
    r"^[ab]++b?c$": (["abc"], ["c"]),
    r"^a*+a$|^b$": (["b"], ["a", "aa"]),
    r"\b{start}cat\b{end}": (["a cat."], ["cats"]),
}
STANDARD = {
    r"^[^]+$": (["otter", "a\n"], [""]),
    r"^a[]|^b$": (["b"], ["a"]),
    r"^[^][a-c]$": (["]a"], ["a"]),
    r"^[+--\d][!&&\w]$": ([",!", "1a"], ["a!"]),
    r"^[a&&b[]$": (["&", "["], ["c"]),
    r"^(?<$name>a)\b": (["aé", "a"], ["ab"]),
    r"^[\b]\0\cJ\ud83d\ude00$": (["\b\0\n😀"], ["b"]),
    r"^(?=a)*(?:)+\p{Lu}$": (["É"], ["é"]),
}


def is_valid(source, text):
    return source.validator.is_valid(text)


@pytest.mark.parametrize("pattern", FOREIGN | STANDARD)
def test_the_masks_and_the_final_check_agree(vocabulary, pattern):
    good, bad = (FOREIGN | STANDARD)[pattern]
    schema = STRING | {"pattern": pattern}
    constraint = compile_schema(schema, vocabulary)
    sources = [ClientSchema(json.dumps(draft | schema)) for draft in ({}, DRAFT4)]
    assert constraint.checked_after == ()
    assert {each.pointer for each in sources[0].liberties} == (
        {"/pattern"} if pattern in FOREIGN else set()
    )
    for text in good + bad:
        assert passes(constraint, json.dumps(text, ensure_ascii=False)) == (text in good), text
        assert [is_valid(source, text) for source in sources] == [text in good] * 2, text


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(x)?(?P<quote>['|])a(?P=quote)\Z", "'a'", "'a|"),
        (r"(?i)^(a)\1$", "aA", "ab"),
        (r"^(?>a|ab)c$", "ac", "abc"),
    ],
)
def test_the_final_check_has_what_is_not_regular(vocabulary, pattern, good, bad):
    schema = STRING | {"pattern": pattern}
    constraint, source = compile_schema(schema, vocabulary), ClientSchema(json.dumps(schema))
    assert constraint.checked_after == ("/pattern",) and passes(constraint, json.dumps(good))
    assert is_valid(source, good) and not is_valid(source, bad)


@pytest.mark.parametrize(
    "pattern", ["(", "[a", "*a", "[z-a]", "a{2,1}", r"\h", r"\p{Nope}", "(a)?(?(1)b|c)"]
)
def test_what_has_no_plain_meaning_is_refused(pattern):
    with pytest.raises(SchemaError) as refusal:
        ClientSchema(json.dumps(record(a={"pattern": pattern})))
    assert (refusal.value.code, refusal.value.pointer) == (
        "invalid_schema",
        "/properties/a/pattern",
    )


def test_keys_are_matched_in_any_dialect_and_can_be_referred_to(vocabulary):
    schema = {
        "properties": {"k": {"$ref": "#/patternProperties/%5CA[[:digit:]]+%5CZ"}},
        "patternProperties": {r"\A[[:digit:]]+\Z": STRING, r"\A\d+\Z": {"maxLength": 1}},
        "additionalProperties": False,
    }
    constraint, source = compile_schema(schema, vocabulary), ClientSchema(json.dumps(schema))
    good = {"k": "ab", "12": "a"}
    for value in (good, {"k": 1}, {"12": 1}, {"12": "ab"}, {"d]": ""}):
        assert passes(constraint, json.dumps(value)) == is_valid(source, value) == (value == good)


PARTS = [
    *"aabA1.-^$|()[]{}*+?",
    *(r"\b", r"\B", r"\w", r"\W", r"\d", r"\A", r"\Z", r"\n", r"\-", "[^a]", "[a-b]", "[^]", "&&"),
    *("(?:", "(?i:", "(?s:", "(?m:", "(?=", "(?!", "(?<=a)", "(?<!b)", ")", ")", "{2}", "{1,2}"),
]


def random_patterns(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        pattern = "".join(rng.choices(PARTS, k=rng.randint(1, 7)))
        try:
            parse(pattern)
        except UnsupportedPatternError:
            continue
        yield pattern, ["".join(rng.choices("aabAB1-]\né", k=rng.randint(0, 4))) for _ in range(12)]


def test_random_patterns_are_read_alike():
    for pattern, texts in random_patterns(seed=0, count=3000):
        source = ClientSchema(json.dumps(DRAFT4 | {"pattern": pattern}))
        term, is_exact = containing(pattern)
        for text in texts if is_exact else ():
            assert term.matches(text) == is_valid(source, text), (pattern, text)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_patterns_are_read_as_python_reads_them():
    for pattern, texts in random_patterns(seed=1, count=3000):
        try:
            python = re.compile(pattern, re.ASCII)
        except re.error:
            continue
        term, is_exact = containing(pattern)
        # Python has no [^] or [], its $ passes a final newline, and its \B fails in empty text.
        if is_exact and "[^]" not in pattern and "[]" not in pattern:
            for text in (text for text in texts if text and not text.endswith("\n")):
                assert term.matches(text) == bool(python.search(text)), (pattern, text)
