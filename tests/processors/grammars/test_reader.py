"""What each notation means, and how a fault in it is reported."""

from random import Random

import pytest
from llguidance import LLMatcher

from processors.compile import rules_grammar, validate_grammar
from processors.errors import SchemaError
from processors.grammars.frontend import rules_of, syntax_of
from processors.grammars.lark_regexes import COMMON_TERMINALS
from processors.grammars.lowering import lower
from tests.processors.grammars import samples
from tests.processors.grammars.judge import accepts, all_texts


def lowered(text):
    return lower(rules_of(text, syntax_of(text)))


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (r'root ::= "\u00e9\x41\U0001F600\ud83d\ude00\t\"\\"', ['éA😀😀\t"\\'], ["u00e9"]),
        ("root ::= . .", ["\n\r", "é語"], ["a", "abc"]),
        (r"root ::= [^\u3040-\u309f\]a-] [\^+-]", ["語^", "b-"], ["あ+", "]+", "-+", "b,"]),
        ('root ::= "a"{2} "b"{1,} "c"{ 0, 2 } "d"{,1}', ["aab", "aabbccd"], ["ab", "aabccc"]),
        ('root ::= | "a" # or nothing\r\n  | "#b"', ["", "a", "#b"], ["b"]),
        ('root ::= ""', [""], [" "]),
        ('root ::= "a\nb" x-1\nx-1 ::= "c"\nx-1 ::= "d"', ["a\nbd"], ["a\nbc"]),
        ('root ::= "<|im_end|>" "/" "%ignore"', ["<|im_end|>/%ignore"], [""]),
        ('root ::= "a" | never\nnever ::= "b" never', ["a"], ["b"]),
        ('root ::= ("a" | "abc") "bd" ("(" root ")")?', ["abd", "abcbd(abd)"], ["abcd"]),
        ('root ::= [a-z]+ "s" ("(" root ")")?', ["cats", "ss(oasis)"], ["s", "cat"]),
        (samples.NESTED_DATA, ['[ "a\\n" , [1.5,nil]\n]  ', "-3"], ["[1,]", '"\n"', "[[]"]),
        (samples.PROGRAM, ["iffy = if++f(2);iffy;if (x) {# hi\n}"], ["if (x) {}", "a = 1"]),
        (samples.MARKUP, ["<p>one <b>two</> 語</>"], ["<p>one<b></>"]),
        ('start: "a".."c" "x"i ~2..3 [\'y\'] /z+/i', ["bxX" + "Zz", "axxxyz"], ["dxxz", "axz"]),
        (r"start: /^\w+\/.$/ /./s", ["é_1/\r\n"], ["a/\nx"]),
        ('%llguidance {}\n!start: A\n?b: "::="\nA: B B\nB: "a" | "b"', ["ab"], ["a"]),
        ('start: /.*/ "END"', ["END", "an END, and the END"], ["ENDS"]),
        ('start: W W\nW: /[a-z]+/\n%ignore " "', [" a  b ", "ab c"], ["ab"]),
        ('start: /\\w+/ "、" start?\n%ignore " "', ["あ、い 、"], ["、"]),
        (
            samples.QUERY,
            ['SELECT a,é FROM t -- all\nwhere (a=1.5 and b = "x y")'],
            ["select afrom t", "select a -- from t"],
        ),
        (
            'start: "1" ("/" "1")*\n%import common (WS, C_COMMENT, CPP_COMMENT)\n'
            "%ignore WS\n%ignore C_COMMENT\n%ignore CPP_COMMENT",
            ["1 / 1", "1 /* a\n*/ /1 // b\n/ 1 // c"],
            ["1 // a / 1\n1", "1 /* a"],
        ),
        (
            'start: ("a" NL)+\nNL: /\\n+/\n%ignore / +/\n%ignore /#.*/',
            ["a # a\n\n a\n# b"],
            ["a # a"],
        ),
        (samples.PATCH, [samples.A_PATCH], ["*** Begin Patch\n*** End Patch"]),
    ],
)
def test_a_grammar_means_what_it_says(grammar, good, bad):
    text = lowered(grammar)
    assert [each for each in good + bad if accepts(text, each)] == good


@pytest.mark.parametrize(
    "name", sorted(COMMON_TERMINALS.keys() - {"C_COMMENT", "CPP_COMMENT", "SQL_COMMENT"})
)
def test_an_imported_terminal_is_llguidances(name):
    grammar = f"start: {name}\n%import common.{name}"
    ours, theirs = lowered(grammar), LLMatcher.grammar_from_lark(grammar)
    for text in [*all_texts("1.e-", 3), *all_texts('aZ_"\\# ', 2), "1.e-1", "\r\n", "\n", "\r"]:
        assert accepts(ours, text) == accepts(theirs, text), text


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= a\na ::= "x\nb ::= "y"', 'line 2, column 7: this " is never closed'),
        ('root ::= a\n\na ::= ("x"\nb ::= "y"', "line 3, column 7: this bracket is never closed"),
        ('root ::= "x")', "line 1, column 13: this bracket closes nothing"),
        ("# c\nroot ::= [a-z", "line 2, column 10: this [ is never closed"),
        ("root ::= [z-a]", "line 1, column 10: this class has a range that runs backwards"),
        ('root ::= a\na ::= "x" b', 'line 2, column 11: "b" is not defined'),
        ('a ::= "x"', 'line 1, column 1: the grammar needs a rule named "root"'),
        (r'root ::= "\q"', "line 1, column 11: this escape is not known"),
        (r'root ::= "\U00110000"', "line 1, column 11: this escape is not known"),
        ('root ::= "\ud800"', "line 1, column 10: this string has half of a surrogate pair"),
        ('root ::= "a"{3,2}', "line 1, column 18: this count runs backwards"),
        ('root ::= * "a"', "line 1, column 10: expected a string, a class, a name or a group"),
        ("root ::= " + "(" * 5000, "line 1, column 111: groups are nested more than 100 deep"),
        ("root ::= <think", "line 1, column 10: expected a string, a class, a name or a group"),
        ('start: "a"\n | <|im_end|>', "line 2, column 4: a tool's input is text"),
        ("start: @other", "line 1, column 8: expected a string, a regex, a name or a group"),
        ('start: %json {"$ref": "x"}', 'line 1, column 8: "%json" is not supported'),
        ('start: "a"\n%declare B', 'line 2, column 1: "%declare" is not supported'),
        ('%llguidance {"no_forcing": true}', 'line 1, column 1: "%llguidance" is not supported'),
        ("start: A\n%import .secrets.A", "line 2, column 1: only the terminals of `common`"),
        ("start: A\n%import common.A", 'line 2, column 1: `common` has no terminal "A"'),
        ("start: a\na[lazy]: /a/", 'line 2, column 1: a rule cannot take "[lazy]"'),
        ('start: "a"\nstart: "b"', 'line 2, column 1: "start" is defined twice'),
        ('start: A\nA: "a" A?', 'line 2, column 1: the terminal "A" leads back to itself'),
        ("start: A\nA: start", "line 2, column 1: only terminals can be named here"),
        ("start: a\na: /x\nb: /y/", "line 2, column 4: this / is never closed"),
        ("start: a\na: /x(?=y)/", "line 2, column 4: this regex has a lookaround"),
        ("start: /a.*?b/", "line 1, column 8: this regex has a lazy repeat"),
        ("start: /(a/", "line 1, column 8: this regex has"),
        ("", 'line 1, column 1: the grammar needs a rule named "start"'),
        ('{"grammars": []}', "line 1, column 1: expected a rule"),
    ],
)
def test_a_fault_is_named_with_its_place(grammar, message):
    with pytest.raises(SchemaError) as caught:
        lowered(grammar)
    assert caught.value.code == "invalid_schema"
    assert caught.value.detail.startswith(message)


@pytest.mark.parametrize(
    ("grammar", "code"),
    [
        ('root ::= "a" root', "unsatisfiable_schema"),
        ("root ::= a\na ::= root", "unsatisfiable_schema"),
        ('root ::= "a" | "b" "c"{999999999}', "schema_too_complex"),
        ('root ::= "a" | "(" root{999999} ")"', "schema_too_complex"),
    ],
)
def test_a_grammar_that_cannot_end_in_good_time_is_refused(grammar, code):
    with pytest.raises(SchemaError) as caught:
        lowered(grammar)
    assert caught.value.code == code


def test_a_damaged_grammar_is_compiled_or_refused_and_breaks_nothing():
    random, outcomes = Random(0), set()
    for _ in range(150):
        text = random.choice([samples.NESTED_DATA, samples.MARKUP, samples.PATCH, samples.OUTLINE])
        place = random.randrange(len(text))
        damage = random.choice(["", *'"[]()|/\\%<>{}*~.:\n\ud800\0', '\n%ignore ""\n', "[]"])
        text = text[:place] + damage + text[place + random.randrange(3) :]
        try:
            validate_grammar(rules_grammar(rules_of(text, syntax_of(text))))
            outcomes.add("compiled")
        except SchemaError as error:
            outcomes.add(error.code)
            error.detail.encode()
    assert {"compiled", "invalid_schema"} <= outcomes
    assert "schema_too_complex" not in outcomes
