"""Grammars that llguidance reads for itself: its extensions to Lark, and the model's tokens."""

import json
import pickle
from random import Random

import pytest

from deployments.ingress.sandbox.jobs import DocumentToCheck, check_all, compile_spec
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Format, GrammarSpec
from deployments.replica.output.output_processor import output_processor_for
from processors.errors import MatchError, SchemaError
from processors.extended_constraint import ExtendedConstraint
from processors.grammars import extended
from processors.reply.tokens import REFUSED, SampledToken
from tests.deployments.replica.scripted import marked_vocabulary, plan_for, play, run
from tests.processors.grammars import samples
from tests.processors.grammars.judge import all_texts, language, random_grammar, written

PERMUTATIONS = """
start: perm::0x0
perm::_: "" %if is_ones([0:2])
  | "a" perm::set_bit(0) %if bit_clear(0)
  | "b" perm::set_bit(1) %if bit_clear(1)
"""
FROM_GUIDANCE = """%llguidance {}

start: "Name: " name "Age: " age
name[capture="name", temperature=0.5, stop="\\n", stop_capture="end"]: NAME
NAME: /[A-Z][a-z]*/
age[capture]: /[0-9]{1,2}/
"""
GRAMMAR_LIST = json.dumps(
    {
        "grammars": [
            {"name": "main", "lark_grammar": 'start: "n=" @number'},
            {"name": "number", "json_schema": {"type": "integer", "maximum": 20}},
        ],
        "max_tokens": None,
    }
)


def spec_of(grammar, kind="grammar"):
    return GrammarSpec(Format(kind, grammar, "grammar"), "spaced", False)


def constraint_of(grammar, kind="grammar"):
    compiled = compile_spec("", spec_of(grammar, kind))
    return ExtendedConstraint(pickle.loads(compiled.grammar), marked_vocabulary())


def masks_allow(constraint, tokens):
    matcher = constraint.start()
    for token in tokens:
        if not matcher.mask().allows(token):
            return False
        matcher.advance(token)
    return matcher.mask().allows(constraint.vocabulary.end_tokens[0])


def passes_final_check(grammar, text):
    return check_all([DocumentToCheck(Format("grammar", grammar, ""), text, False)]) is None


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (samples.INLINE_JSON, ['{"name": "Ann", "age": 31}'], ['{"name": "Ann"}', '{"name": 1']),
        (samples.LAZY, ["hi END", "END"], ["hi END END", "hi"]),
        ('start: a "!"\na[suffix=";"]: /.*/', ["x y;!"], ["x;;!", "x!"]),
        (FROM_GUIDANCE, ["Name: Ann\nAge: 31"], ["Name: ann\nAge: 31", "Name: Ann\n"]),
        ('start: a\na[stop=""]: /[a-z]+/', ["abc"], ["", "1"]),
        ('start: S\nS: %regex {"substring_words": "one two three"}', ["two three"], ["one three"]),
        ('start: "(" %lark {\nstart: "a" "b"\n%ignore " "\n} ")"', ["(a b)"], ["(a)"]),
        ('%llguidance {"no_forcing": false}\nstart: "a"', ["a"], ["b"]),
        (PERMUTATIONS, ["ab", "ba"], ["aa", "a"]),
        ('start: W\nW: /[a-z]+/ & ~"if"', ["iffy", "i"], ["if", "1"]),
        ("start: /[[:digit:]]+?x/", ["12x"], ["x"]),
        (GRAMMAR_LIST, ["n=20"], ["n=21", "n="]),
        ('start: a /<x>[capture]:/ // <y>\na[lazy]: "<z>[capture]:"', ["<z>[capture]:<x>c:"], []),
        ('start: "a" [capture]\ncapture[capture]: "b"', ["a", "ab"], ["b"]),
    ],
)
def test_the_masks_and_the_final_check_follow_an_extension(grammar, good, bad):
    constraint, encode = constraint_of(grammar), marked_vocabulary().encode
    assert [text for text in good + bad if masks_allow(constraint, encode(text))] == good
    assert [text for text in good + bad if passes_final_check(grammar, text)] == good


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (
            samples.THINKING,
            ["<think></think>no", "<think>So 語 <tool_call></think>yes"],
            ["yes", "<think></think></think>no", "<think><|im_end|></think>no", "<think>So"],
        ),
        ('root ::= [a-z]* <[1]> !<[1]> "."', ["ab<|im_start|>x."], ["<|im_start|><|im_start|>."]),
        ('root ::= <think> ("a" | "abc") "bd"', ["<think>abd", "<think>abcbd"], ["<think>abcd"]),
        ('root ::= <think> "a" "bd" | <think> "abc" root?', ["<think>abd", "<think>abc"], []),
        ('start: <think> /.*/ </think> %json {"const": 1}', ["<think>a</think>1"], ["<think>1"]),
        ("start: <[0-1,3]> <[^0-1]> <[*]>", ["<|im_start|>a<think>"], ["a<think>a"]),
        ("start: /[ab]+/ <|im_end|>", ["ab"], [""]),
        ('{"grammars": [{"lark_grammar": "start: <think> \\"a\\""}]}', ["<think>a"], ["a"]),
        ('start: a "!"\na[max_tokens=2]: /[a-z ]+/', ["one two!", "one!"], ["one two three!"]),
        ('start: A\nA: ~"a"', ["b"], ["a", "<think>"]),
    ],
)
def test_a_grammar_may_depend_on_tokens(grammar, good, bad):
    constraint, encode = constraint_of(grammar), marked_vocabulary().encode
    assert [text for text in good + bad if masks_allow(constraint, encode(text))] == good


def test_random_gbnf_with_a_token_allows_its_texts_and_no_others():
    vocabulary = marked_vocabulary()
    tokens = {"a": "a", "b": "b", "T": "<think>"}
    tokens = {letter: vocabulary.encode(text)[0] for letter, text in tokens.items()}
    for seed in range(25):
        random = Random(seed)
        grammar = random_grammar(random, "ab") | {"x": ("text", "T")}
        grammar["start"] = ("any", grammar["start"], ("all", ("name", "x"), ("name", "start")))
        text, texts = written(grammar, "gbnf").replace('"T"', "<think>"), language(grammar, 4)
        if texts:
            constraint = constraint_of(text)
            found = {t for t in all_texts("abT", 4) if masks_allow(constraint, map(tokens.get, t))}
            assert found == texts, text


def test_llama_cpps_field_takes_lark_that_says_so():
    constraint = constraint_of(samples.INLINE_JSON, kind="gbnf")
    assert masks_allow(constraint, marked_vocabulary().encode('{"name": "A", "age": 1}'))


def test_a_reply_shows_its_tokens_by_name_and_can_be_rated():
    vocabulary, format = marked_vocabulary(), Format("gbnf", samples.THINKING, "")
    broken_character = vocabulary.tokens_equal_to(b"\xe8")[0]
    wanted = [*vocabulary.encode("<think>So"), broken_character, *vocabulary.encode("</think>yes")]
    plan = plan_for(vocabulary, schema=format, confidence=True)
    choice, _ = run(plan, lambda tokens: {wanted[len(tokens)]: 0.5})
    assert (choice.text, choice.finish.reason) == ("<think>So\ufffd</think>yes", "stop")
    assert choice.finish.fields.ratings[""].probability == pytest.approx(0.5 ** len(wanted))


def test_a_grammar_may_end_with_the_end_token():
    format = Format("grammar", 'start: "a" <|im_end|>', "")
    choice, _ = play(marked_vocabulary(), ["ab"], schema=format)
    assert (choice.text, choice.finish.reason) == ("a", "stop")


def test_a_reply_that_stops_short_of_a_grammar_with_tokens_fails():
    plan = plan_for(marked_vocabulary(), schema=Format("gbnf", 'root ::= "a" <|im_end|> "b"', ""))
    matcher, sequence = plan.matcher(), output_processor_for(0, plan, plan.opening())
    (token,) = plan.vocabulary.encode("a")
    sequence.add(SampledToken(token, matcher.advance_and_report(token)))
    assert matcher.mask().is_empty
    sequence.add(SampledToken(plan.vocabulary.end_tokens[0], REFUSED))
    with pytest.raises(ApiError) as caught:
        sequence.finalize()
    assert caught.value.facts == {"reason": "schema_mismatch", "failed_generation": "a"}


@pytest.mark.parametrize(
    "grammar",
    [samples.THINKING, 'start: <think> a "!" a\na[max_tokens=3, stop="."]: /[a-z .]+/'],
)
def test_rejected_drafts_leave_no_trace(grammar):
    random, vocabulary = Random(0), marked_vocabulary()
    candidates = vocabulary.encode("<think>a b.!</think>yes")
    drafting, plain = constraint_of(grammar).start(), constraint_of(grammar).start()

    def pick(matcher):
        return random.choice([each for each in candidates if matcher.mask().allows(each)])

    for _ in range(30):
        restore = drafting.checkpoint()
        for _ in range(3):
            if not drafting.is_over:
                drafting.advance(pick(drafting))
        restore()
        assert (drafting.allowed() == plain.allowed()).all()
        if plain.is_over:
            break
        token = pick(plain)
        drafting.advance(token)
        plain.advance(token)


@pytest.mark.parametrize("body", ['/a+/ "a"', "/a{999999999}/", "more\nmore: /a/ more"])
def test_a_forced_run_with_no_end_is_never_computed(body):
    matcher = constraint_of(f"start: x\nx[capture]: {body}").start()
    (token,) = marked_vocabulary().encode("a")
    for _ in range(20):
        assert matcher.forced() == ()
        assert matcher.mask().allows(token)
        matcher.advance(token)


def test_an_ambiguous_grammar_meets_the_limit_on_parser_items():
    matcher = constraint_of('start: r\nr[capture]: r r | /./ | "(" r ")"').start()
    with pytest.raises(MatchError, match="100,000 parser items for one token"):
        for token in marked_vocabulary().encode("some words " * 50):
            matcher.mask()
            matcher.advance(token)


def test_nothing_is_captured():
    matcher = extended.load_bytewise(extended.read(FROM_GUIDANCE))
    assert matcher.consume_tokens(list(b"Name: Ann\nAge: 31"))
    assert matcher.get_captures() == []


@pytest.mark.parametrize(
    ("grammar", "code", "message"),
    [
        (
            'root ::= "a"\n  | !<nope>',
            "invalid",
            'line 2, column 5: the model has no token "<nope>"',
        ),
        ('start: a\na: "a" <nope>', "invalid", 'line 2, column 8: the model has no token "<nope>"'),
        ("root ::= <[999999]>", "invalid", "line 1, column 10: the model has no token"),
        ("root ::= <[1\ud800]>", "invalid", "line 1, column 10: the model has no token"),
        ("start: <[5-3]>", "invalid", "line 1, column 8: "),
        ("start: b\na[capture]: <think>", "invalid", 'line 1, column 8: unknown name: "b"'),
        ("start: a\na[capture]: <think> b", "invalid", 'line 2, column 13: unknown name: "b"'),
        ("start: a\na[lazy]: /a(?=b)/", "invalid", "look-around"),
        ("start: a\na[eager]: /a/", "invalid", "line 2, column 8: "),
        ('start: %json {"$ref": "#/x"}', "invalid", "line 1, column 8: failed to compile JSON"),
        ('start: %json {"type": "array", "uniqueItems": true}', "invalid", "uniqueItems"),
        ('start: %json {"type":', "invalid", "line"),
        ("start: @other", "invalid", "unknown grammar @other"),
        ("start: a\na: (", "invalid", "line 2, column 4: this bracket is never closed"),
        ('{"grammars": [}', "invalid", "line 1, column 15: this is not JSON"),
        ('{"grammars": []}', "invalid", 'one or more "grammars"'),
        ('{"grammars": [1]}', "invalid", "must be an object"),
        ('{"grammars": [{"lark_grammar": 1}]}', "invalid", "expected a string"),
        ("start: %json false", "unsatisfiable", "line 1, column 8: "),
        ('start: a\na[capture]: a "x"', "unsatisfiable", "no text matches"),
        ('{"grammars": ' + "[" * 100_000, "too_complex", "too deep"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_fault_is_named(grammar, code, message):
    with pytest.raises(SchemaError) as caught:
        constraint_of(grammar)
    assert code in caught.value.code
    assert message in caught.value.detail


@pytest.mark.parametrize("link", ['"(" {} ")" | "x"', '((((((((("(" {})))))))) ")") | "x"'])
def test_a_long_chain_of_rules_overflows_no_stack(link):
    def chain(length):
        rules = "".join(f"\nr{n}: {link.format(f'r{n + 1}')}" for n in range(length))
        return f'r{length}[lazy]: "x"\nstart: r0{rules}'

    assert masks_allow(constraint_of(chain(3000)), marked_vocabulary().encode("((x))"))
    with pytest.raises(SchemaError, match="more than 50,000 colons and opening brackets"):
        constraint_of(chain(30_000))
