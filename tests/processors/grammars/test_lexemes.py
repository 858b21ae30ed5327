"""Lexemes stay large, for a mask costs many times more where letters are parsed one by one."""

import numpy as np
import pytest

from processors import Constraint
from processors.compile import rules_grammar
from processors.errors import MatchError
from processors.grammars.frontend import rules_of, syntax_of
from processors.grammars.lexemes import with_safe_lexemes
from processors.grammars.lowering import lower
from processors.grammars.rules import parts_of
from processors.regex.terms import RegexTerm
from tests.processors.grammars import samples
from tests.processors.grammars.judge import accepts


def lexemes(grammar):
    rules = with_safe_lexemes(rules_of(grammar, syntax_of(grammar)))
    bodies = (rules.start, *rules.bodies.values())
    return {part for body in bodies for part in parts_of(body) if isinstance(part, RegexTerm)}


@pytest.mark.parametrize(
    "grammar",
    [
        samples.PATCH,
        'root ::= [a-z] root | "."',
        'root ::= root "," [a-z]+ | [a-z]+',
        'root ::= [a-z] more\nmore ::= root | ""',
    ],
)
def test_a_regular_grammar_is_one_lexeme(grammar):
    assert len(lexemes(grammar)) == 1


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (samples.NESTED_DATA, '"some words"'),
        (samples.PROGRAM, "some_name"),
        (samples.MARKUP, "some words"),
        (samples.QUERY, "some_name"),
        ('root ::= ws "(" ws root? ws ")" ws | ws\nws ::= [ \\n]*', "  \n  "),
        (samples.OUTLINE, "- some words\n"),
    ],
)
def test_free_text_in_a_recursive_grammar_is_within_one_lexeme(grammar, text):
    assert any(lexeme.matches(text) for lexeme in lexemes(grammar))


def test_where_a_word_could_end_after_any_letter_words_stay_whole():
    grammar = 'root ::= (name name | "{" root "}")+\nname ::= [a-z]+ " "? | "<" root ">"'
    assert any(lexeme.matches("word") for lexeme in lexemes(grammar))
    assert accepts(lower(rules_of(grammar, "gbnf")), "two words{and more}")


def test_a_reply_whose_masks_would_hold_up_the_batch_is_given_up(vocabulary):
    grammar = rules_grammar(rules_of('root ::= root root | .{1,50} | "(" root ")"', "gbnf"))
    matcher, mask = (
        Constraint(grammar, vocabulary).start(),
        np.empty(vocabulary.mask_words, np.uint32),
    )
    with pytest.raises(MatchError, match="100,000 parser items for one token"):
        for token in vocabulary.encode("(some words"):
            matcher.fill(mask)
            matcher.advance(token)
