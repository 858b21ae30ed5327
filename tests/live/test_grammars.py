"""Clients' own grammars on a real engine. Python's `re` and a count of brackets are the judges."""

import re
from itertools import accumulate

import pytest

from tests.live.asking import CLOSE, DUMMY, REAL, ask, choice_of, content_of, events_of, refusal_of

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
