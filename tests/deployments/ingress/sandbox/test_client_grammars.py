"""Clients' grammars in the sandbox: refusals, and the final check."""

import asyncio
import json

import pytest

from deployments.ingress import final_check
from deployments.ingress.compiler import refusal
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Started, Text, Transcript
from deployments.protocol.requests import (
    Chat,
    Format,
    GenerateRequest,
    GrammarSpec,
    Sampling,
    Tool,
    ValidatedRequest,
)
from processors.errors import SchemaError
from tests.driving import STRING, record
from tests.processors.grammars import samples


def custom(name, grammar, is_callable=True):
    return Tool(name, json.dumps(record(input=STRING)), f"{name}.format", is_callable, grammar)


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (Format("gbnf", 'start: "a"', "grammar"), "'grammar': line 1, column 1: expected a rule"),
        (Format("grammar", "\nroot ::= a", "g"), "'g': line 2, column 10: \"a\" is not defined."),
        (Format("grammar", "\nstart: a", "g"), "'g': line 2, column 8: \"a\" is not defined."),
        (
            (custom("good", samples.PATCH), custom("bad", "start: (", is_callable=False)),
            "'bad.format': line 1, column 8: this bracket is never closed.",
        ),
    ],
)
def test_a_bad_grammar_is_refused_by_its_field_and_line(subject, message):
    with pytest.raises(SchemaError) as caught:
        compile_spec("", GrammarSpec(subject, "spaced", False))
    error = refusal(caught.value, subject)
    assert (error.status, error.code, error.facts) == (400, "invalid_schema", {})
    assert error.message.startswith(message)


def test_the_final_check_parses_text_and_a_custom_tools_input():
    markup, stop = Format("gbnf", samples.MARKUP, "p"), Finish(0, "stop", 5)

    def call(text):
        return [CallStart(0, "c", "edit"), Arguments(0, json.dumps({"input": text})), stop]

    cases = [
        (markup, [Text(0, "<a>é\n<b></></>"), stop], None),
        (markup, [Text(0, "<a>" + "text <b>x</>" * 50_000 + "</>"), stop], None),
        (markup, [Text(0, "<a>é\né<B>"), stop], "leaves the grammar at its line 2, column 3."),
        (markup, [Text(0, "<a>"), stop], "the output ends before the grammar does."),
        (markup, [Text(0, "<a>"), Finish(0, "truncated", 5)], "Raise 'max_tokens'."),
        (None, call(samples.A_PATCH), None),
        (None, call(samples.A_PATCH[:-3]), "the output ends before the grammar does."),
    ]

    async def check(pool, format, events, ending):
        generation = GenerateRequest(Chat([]), Sampling(), 1, 5, False, "", "max_tokens")
        task = ValidatedRequest("m", generation, format, (custom("edit", samples.PATCH),), {})
        transcript = Transcript(1)
        for event in (Started(1, 5, False), *events):
            transcript.add(event)
        if ending is None:
            await final_check.check(task, transcript, "close", pool)
            return
        with pytest.raises(ApiError) as caught:
            await final_check.check(task, transcript, "close", pool)
        assert caught.value.code == "json_validate_failed"
        assert caught.value.message.endswith(ending)

    async def scenario():
        pool = SandboxPool(1, 5, 1024)
        try:
            for case in cases:
                await check(pool, *case)
        finally:
            await pool.close()

    asyncio.run(scenario())
