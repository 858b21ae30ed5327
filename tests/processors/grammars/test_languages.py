"""The masks of a grammar allow exactly its texts, however its terms were cut into lexemes."""

import json
from random import Random

import pytest

from processors.errors import SchemaError
from processors.grammars.frontend import rules_of
from processors.grammars.lowering import lower, string_of
from processors.regex.terms import word
from processors.schema.graph import lark_lowering
from processors.schema.graph.nodes import Node
from processors.schema.graph.prune import prune
from tests.processors.grammars import samples
from tests.processors.grammars.judge import (
    accepts,
    all_texts,
    language,
    random_grammar,
    walk,
    written,
)

LONGEST = 4
SEEDS = 100


def cases(alphabet, notation, seeds):
    for seed in seeds:
        random = Random(f"{alphabet}{seed}")
        grammar = random_grammar(random, alphabet)
        text, texts = written(grammar, notation), language(grammar, LONGEST)
        try:
            yield text, rules_of(text, notation), texts, random
        except SchemaError as error:
            assert (error.code, texts) == ("unsatisfiable_schema", set()), text


def in_json(rules):
    return lark_lowering.lower(prune([Node(string_of(rules), ())], []), "spaced")


@pytest.mark.parametrize(("alphabet", "notation"), [("abc", "gbnf"), ("aあ、", "lark")])
def test_a_random_grammar_allows_its_texts_and_no_others(alphabet, notation):
    for text, rules, texts, random in cases(alphabet, notation, range(SEEDS)):
        lowered = lower(rules)
        assert {each for each in all_texts(alphabet, LONGEST) if accepts(lowered, each)} == texts, (
            text
        )
        for _ in range(3):
            walked = walk(lowered, random, 20)
            assert walked is None or len(walked) > LONGEST or walked in texts, text


def test_in_a_json_string_escapes_that_start_alike_lose_no_text():
    alphabet = 'n\n"'
    for text, rules, texts, _ in cases(alphabet, "lark", range(SEEDS)):
        lowered = in_json(rules)
        found = {
            each for each in all_texts(alphabet, LONGEST) if accepts(lowered, json.dumps(each))
        }
        assert found == texts, text


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (samples.PATCH, samples.A_PATCH),
        (samples.OUTLINE, samples.AN_OUTLINE),
        (samples.QUERY, '-- "a"\tb\n\nselect é\tfrom t where a =\n"x\\" -- y" -- the "end"'),
    ],
)
def test_in_a_json_string_free_text_can_hold_escapes_and_still_end(grammar, text):
    lowered = in_json(rules_of(grammar, "lark"))
    assert accepts(lowered, json.dumps(text, ensure_ascii=False))
    assert not accepts(lowered, json.dumps(text[1:], ensure_ascii=False))


def test_between_tags_no_lexeme_swallows_the_closing_one():
    alphabet = "a</"
    for text, rules, texts, _ in cases(alphabet, "lark", range(SEEDS)):
        if isinstance(strings := string_of(rules), lark_lowering.Embedded):
            builder = lark_lowering.LarkBuilder()
            builder.define(
                "start", [strings.write(builder, word("<a>"), lambda t: t, word("</a>"))]
            )
            found = {
                t for t in all_texts(alphabet, LONGEST) if accepts(builder.text, f"<a>{t}</a>")
            }
            assert found == texts, text


def test_what_is_ignored_adds_no_text_but_itself():
    for seed in range(SEEDS // 4):
        grammar = random_grammar(Random(seed), 'n"')
        text, texts = written(grammar, "lark") + "\n%ignore /\\n+/", language(grammar, LONGEST)
        if texts:
            rules = rules_of(text, "lark")
            for lowered, spell in (lower(rules), str), (in_json(rules), json.dumps):
                found = [t for t in all_texts('n"\n', LONGEST) if accepts(lowered, spell(t))]
                assert {each.replace("\n", "") for each in found} <= texts, text
                assert all(accepts(lowered, spell(f"\n{each}\n")) for each in found), text
