"""Clients' own grammars on a real engine. Python's `re` and a count of brackets are the judges."""

import json
import re
from itertools import accumulate

import pytest

from tests.live.asking import CLOSE, DUMMY, REAL, ask, choice_of, content_of, events_of, refusal_of
from tests.processors.grammars import samples

SUM = r"""
root ::= "Sum: " sum "."
sum  ::= term ( "+" term )?
term ::= [0-9]{1,2} | "(" sum ")"
"""
SUM_IN_LARK = r"""
start: "Sum: " sum "."
sum: term ["+" term]
term: DIGIT ~ 1..2 | "(" sum ")"
%import common.DIGIT
"""
NOTE = r"""
start: "*** Begin Note" LF line~1..2 "*** End Note"
line: "+" /.{0,20}/ LF
%import common.LF
"""


def is_a_sum(text):
    depths = list(accumulate((char == "(") - (char == ")") for char in text))
    terms = re.fullmatch(r"Sum: \(*\d\d?\)*(\+\(*\d\d?\)*)*\.", text)
    return terms and min(depths) == depths[-1] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": SUM},
        {"structured_outputs": {"grammar": SUM}},
        {"structured_outputs": {"grammar": SUM_IN_LARK}},
    ],
)
def test_a_reply_follows_its_grammar_and_gets_jumps(http, fields):
    choice = choice_of(ask(http, "Write 12+30.", REAL, temperature=0, **fields))
    assert is_a_sum(choice["message"]["content"])
    assert choice["finish_reason"] == "stop"
    assert choice["json_report"]["forced_tokens"] >= 2


def test_a_stream_and_a_raw_prompt_follow_it_too(http):
    events = events_of(ask(http, "Write 12+30.", REAL, temperature=0, grammar=SUM, stream=True))
    assert is_a_sum("".join(e["choices"][0]["delta"].get("content") or "" for e in events[:-1]))
    body = {"model": REAL, "prompt": "Sum: 1+2.\n", "grammar": SUM, "temperature": 0}
    assert is_a_sum(choice_of(http.post("/v1/completions", json=body))["text"])


def test_a_bad_grammar_is_a_400_with_its_line_and_harms_no_other(http):
    error = refusal_of(ask(http, grammar=SUM.replace('"(" sum', '"(" total')))
    assert (error["code"], error["param"]) == ("invalid_schema", "grammar")
    assert 'line 4, column 27: "total" is not defined' in error["message"]
    assert content_of(ask(http, grammar='root ::= "fine"')) == "fine"


@pytest.mark.parametrize("options", [{}, CLOSE])
def test_output_that_is_cut_short_is_a_400(http, options):
    error = refusal_of(ask(http, grammar='root ::= [0-9]{500} "."', max_tokens=8, **options))
    assert (error["code"], error["reason"]) == ("json_validate_failed", "truncated")


def test_a_reply_follows_a_schema_inside_lark(http):
    prompt = "Ann is 31. Give her name and age as JSON."
    fields = {"temperature": 0, "structured_outputs": {"grammar": samples.INLINE_JSON}}
    person = json.loads(content_of(ask(http, prompt, REAL, max_tokens=80, **fields)))
    assert (type(person["name"]), type(person["age"])) == (str, int)


def test_a_lazy_rule_ends_at_its_first_match(http, vocabulary):
    (token,) = vocabulary.encode("END")
    fields = {"logit_bias": {token: 100}, "structured_outputs": {"grammar": samples.LAZY}}
    assert content_of(ask(http, "Say hi, then END.", REAL, max_tokens=30, **fields)) == "END"


def test_gbnf_may_name_the_models_tokens(http):
    grammar = 'root ::= <|im_start|> !<|im_start|>{1,5} <|im_start|> ("yes" | "no")'
    text = content_of(ask(http, "Is water wet?", REAL, temperature=0, grammar=grammar))
    assert re.fullmatch(r"<\|im_start\|>.+<\|im_start\|>(yes|no)", text, re.DOTALL)
    error = refusal_of(ask(http, "Is water wet?", REAL, grammar='root ::= "a" <no_such_token>'))
    assert error["code"] == "invalid_schema"
    assert 'line 1, column 14: the model has no token "<no_such_token>"' in error["message"]


def test_a_reply_that_stops_short_of_a_grammar_with_tokens_is_a_400(http):
    error = refusal_of(ask(http, model=REAL, grammar='root ::= "a" <|im_end|> "b"'))
    assert (error["code"], error["reason"]) == ("json_validate_failed", "schema_mismatch")


def test_a_custom_tools_input_follows_its_grammar_in_both_dialects(sdk):
    pattern, grammar = (
        r"\*\*\* Begin Note\n(\+.{0,20}\n){1,2}\*\*\* End Note",
        {"syntax": "lark", "definition": NOTE},
    )
    common = {"model": DUMMY, "tool_choice": "required", "parallel_tool_calls": False}
    common["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
    custom = {"name": "note", "format": {"type": "grammar", "grammar": grammar}}
    chat = sdk.chat.completions.create(
        messages=[{"role": "user", "content": "Note it."}],
        tools=[{"type": "custom", "custom": custom}],
        max_tokens=200,
        **common,
    )
    assert re.fullmatch(pattern, chat.choices[0].message.tool_calls[0].custom.input)
    response = sdk.responses.create(
        input="Note it.",
        tools=[{"type": "custom", "name": "note", "format": {"type": "grammar"} | grammar}],
        max_output_tokens=200,
        **common,
    )
    assert re.fullmatch(pattern, response.output[-1].input)
