import asyncio
import json
from unittest.mock import Mock

import pytest

from deployments.config import IngressSettings
from deployments.ingress import final_check
from deployments.ingress.compiler import Compiler
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Text, Transcript
from deployments.protocol.requests import (
    Chat,
    Format,
    GenerateRequest,
    GrammarSpec,
    Sampling,
    Tool,
    ValidatedRequest,
)
from deployments.support.sized_cache import SizedCache
from tests.driving import INTEGER, STRING, record


def spec(schema):
    return GrammarSpec(Format("schema", json.dumps(schema), "json_schema"), "spaced", False)


def with_compiler(scenario):
    async def run():
        metrics = Mock()
        compiler = Compiler(IngressSettings(schema_cpu_s=1.5), metrics)
        try:
            return await scenario(compiler, metrics)
        finally:
            await compiler.close()

    return asyncio.run(run())


def test_many_requests_for_a_new_schema_compile_it_once_even_if_the_first_leaves():
    async def scenario(compiler, metrics):
        calls = [asyncio.create_task(compiler.compile(spec(record(a=STRING)))) for _ in range(20)]
        await asyncio.sleep(0)
        calls[0].cancel()
        results = [
            *await asyncio.gather(*calls[1:]),
            await compiler.compile(spec(record(a=STRING))),
        ]
        assert len({compiled for compiled, _ in results}) == 1
        assert metrics.compile_time.observe.call_count == 1

    with_compiler(scenario)


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": [{"id": number, "of": [number]} for number in range(60_000)]},
        STRING
        | {
            "anyOf": [
                {"allOf": [{"pattern": f"^[ab]*{c}[ab]{{{n}}}$"} for c in "ab"]}
                for n in range(20, 60)
            ]
        },
    ],
    ids=["huge enum", "exploding regexes"],
)
def test_a_hard_schema_is_stopped_while_others_go_ahead(schema):
    async def scenario(compiler, metrics):
        await compiler.compile(spec(record(first=STRING)))  # the processes have started
        hard = asyncio.create_task(compiler.compile(spec(schema)))
        await asyncio.sleep(0)
        await compiler.compile(spec(record(a=STRING)))
        assert not hard.done()
        for attempt in (hard, compiler.compile(spec(schema))):
            with pytest.raises(ApiError) as refusal:
                await attempt
            assert (refusal.value.code, refusal.value.param) == (
                "schema_too_complex",
                "json_schema",
            )
        assert metrics.compile_time.observe.call_count == 3  # the refusal is remembered
        await compiler.compile(spec(record(b=STRING)))

    with_compiler(scenario)


def test_128_tools_compile_and_references_stay_within_each():
    def tool(index, defs):
        schema = record(x={"$ref": "#/$defs/X"}) | {"$defs": defs}
        return Tool(f"t{index}", json.dumps(schema), f"tools[{index}].function.parameters", True)

    async def scenario(compiler, metrics):
        tools = tuple(tool(index, {"X": {"const": index}}) for index in range(128))
        await compiler.compile(GrammarSpec(tools, "spaced", False))
        with pytest.raises(ApiError) as refusal:
            await compiler.compile(GrammarSpec((*tools, tool(128, {})), "spaced", False))
        assert refusal.value.param == "tools[128].function.parameters"
        assert "#/properties/x/$ref" in refusal.value.message

    with_compiler(scenario)


def test_memory_is_capped_and_the_process_replaced():
    async def scenario():
        pool = SandboxPool(1, 5, 512)
        with pytest.raises(LimitError, match="512 MB of memory"):
            await pool.run(bytearray, 1 << 30)
        assert await pool.run(len, "abc") == 3
        await pool.close()

    asyncio.run(scenario())


def test_the_cache_is_bounded_in_bytes_and_spares_what_is_pinned():
    cache = SizedCache(10, pinned={"a"})
    for key in "abc":
        cache.put(key, key, 3)
    cache.get("b")
    cache.put("d", "d", 3)
    assert [key for key in "abcd" if key in cache] == ["a", "b", "d"]
    assert cache.size == 9


SCHEMA = Format("schema", json.dumps(record(a=INTEGER)), "p")
TOOLS = (Tool("f", SCHEMA.text, "p", True), Tool("g", "{}", "p", False))
SLOW = Format("schema", json.dumps({"items": {"pattern": r"^(a|a)*\1b$"}}), "p")
STOP, CUT = Finish(0, "stop", 5), Finish(0, "truncated", 5)


def test_the_final_check_reports_each_kind_of_failure():
    cases = [
        (SCHEMA, [Text(0, '{"a": 1}'), STOP], None),
        (SCHEMA, [Text(0, '{"a": 1'), CUT], "truncated"),
        (SCHEMA, [Text(0, '{"a": 1'), STOP], "not_json"),
        (SCHEMA, [Text(0, '{"a": "1"}'), STOP], "schema_mismatch"),
        (Format("object", "", "p"), [Text(0, "[]"), STOP], "not_object"),
        (Format("regex", "a|b", "p"), [Text(0, "ab"), STOP], "schema_mismatch"),
        (Format("choice", '["a"]', "p"), [Text(0, "b"), STOP], "schema_mismatch"),
        (SLOW, [Text(0, json.dumps(["a" * 40] * 5000)), STOP], "schema_mismatch"),
        (None, [CallStart(0, "c", "f"), Arguments(0, '{"a": 1}'), STOP], None),
        (None, [CallStart(0, "c", "f"), Arguments(0, "{}"), STOP], "schema_mismatch"),
        (None, [CallStart(0, "c", "g"), Arguments(0, "{}"), STOP], "schema_mismatch"),
        (None, [Text(0, "no call"), STOP], "not_json"),
    ]

    async def verdict(pool, format, events):
        chat = Chat([], tool_choice="auto" if format else "required")
        task = ValidatedRequest(
            "m", GenerateRequest(chat, Sampling(), 1, 5, False, "", ""), format, TOOLS, {}
        )
        transcript = Transcript(1)
        for event in events:
            transcript.add(event)
        try:
            await final_check.check(task, transcript, "error", pool)
        except ApiError as error:
            assert error.facts["failed_generation"] == events[-2].text
            assert error.facts["usage"]["completion_tokens"] == 5
            return error.facts["reason"]
        return None

    async def scenario():
        pool = SandboxPool(1, 1, 1024)
        verdicts = [await verdict(pool, format, events) for format, events, _ in cases]
        await pool.close()
        return verdicts

    assert asyncio.run(scenario()) == [reason for _, _, reason in cases]


def refusal_of(subject):
    async def scenario(compiler, _):
        with pytest.raises(ApiError) as caught:
            await compiler.compile(GrammarSpec(subject, "spaced", False))
        return caught.value

    return with_compiler(scenario)


def test_a_refusal_gives_the_pointer_as_a_fact():
    schema = record(age={"type": "integer", "minimum": 2, "maximum": 1})
    assert refusal_of(spec(schema).subject).body()["error"]["pointer"] == "/properties/age"


def test_a_wrapper_in_place_of_a_schema_is_refused():
    wrapped = json.dumps({"name": "person", "schema": record(a=STRING)})
    for subject in Format("schema", wrapped, "here"), (Tool("t", wrapped, "here", True),):
        error = refusal_of(subject)
        assert (error.code, error.param) == ("invalid_schema", "here")
        assert "Give only the schema, which is at '#/schema'" in error.message
