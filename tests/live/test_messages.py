"""Anthropic's SDK on the real engine. The model is tiny, so the tests ask for shape."""

from typing import Literal

import anthropic
import pytest
from pydantic import BaseModel

from tests.driving import BOOLEAN, is_valid, record
from tests.live.asking import DUMMY, REAL, user

FLAG = record(ok=BOOLEAN)
GREEDY = {"extra_body": {"temperature": 0}}
QUESTION = user("What is the weather in Oslo?")
WEATHER = {"name": "weather", "input_schema": record(city={"enum": ["Oslo", "Lima"]})}


def shaped(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def prompt_size(reply):
    return reply.usage.input_tokens + reply.usage.cache_read_input_tokens


@pytest.fixture(scope="module")
def messages(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key="none", max_retries=0, timeout=120
    ).messages


def test_the_sdk_parses_a_reply_whose_budget_exceeds_the_context(messages):
    class Capital(BaseModel):
        city: Literal["Lima", "Oslo"]

    asked = user("What is the capital of Norway?")
    reply = messages.parse(
        model=REAL, max_tokens=64000, messages=asked, output_format=Capital, **GREEDY
    )
    assert (reply.parsed_output.city, reply.stop_reason) == ("Oslo", "end_turn")
    assert reply.json_report["schema_in_prompt"]


def test_a_tool_loop_streams_and_its_prompts_are_counted(messages):
    fields = {"model": REAL, "system": "Be brief.", "tools": [WEATHER]}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    with messages.stream(
        **fields, **GREEDY, messages=QUESTION, tool_choice=choice, max_tokens=64
    ) as stream:
        first = stream.get_final_message()
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is snowing in Oslo."}
    fields["messages"] = [*QUESTION, first.to_param(), {"role": "user", "content": [result]}]
    fields |= shaped(record(weather={"enum": ["sunny", "snowing"]}))
    fields["tool_choice"] = {"type": "none"}
    second = messages.create(**fields, **GREEDY, max_tokens=64)
    assert second.content[0].text == '{"weather": "snowing"}'
    assert messages.count_tokens(**fields).input_tokens == prompt_size(second) > prompt_size(first)


def test_thinking_keeps_to_its_budget_and_a_document_follows(messages):
    fields = {"model": DUMMY, "messages": QUESTION, "max_tokens": 64} | shaped(FLAG)
    reply = messages.create(**fields, thinking={"type": "enabled", "budget_tokens": 8})
    thinking, answer = reply.content
    assert thinking.thinking and is_valid(FLAG, answer.text)
    assert 0 < reply.usage.output_tokens_details.thinking_tokens <= 16
    assert [block.type for block in messages.create(**fields).content] == ["text"]


def test_a_prefill_is_the_start_of_the_document(messages):
    def reply_after(prefill):
        turns = [*user("Is snow white?"), {"role": "assistant", "content": prefill}]
        return messages.create(model=REAL, max_tokens=20, messages=turns, **shaped(FLAG), **GREEDY)

    assert is_valid(FLAG, '{\n  "ok":' + reply_after('{\n  "ok":').content[0].text)
    with pytest.raises(anthropic.BadRequestError, match="no text that fits the format"):
        reply_after("Of course:")


def test_a_prefill_is_continued_up_to_a_stop_sequence(messages):
    turns = [*user("Count to ten."), {"role": "assistant", "content": "1, 2, 3,"}]
    reply = messages.create(
        model=REAL, max_tokens=20, messages=turns, stop_sequences=["zebra", ", 6"], **GREEDY
    )
    assert reply.content[0].text == " 4, 5"
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", ", 6")


def test_a_reply_ends_with_the_context_and_a_longer_prompt_is_refused(messages):
    nearly_full, too_long = user("a" + " a" * 4060), user(" a" * 4100)
    reply = messages.create(model=DUMMY, max_tokens=64000, messages=nearly_full, **GREEDY)
    assert reply.stop_reason == "model_context_window_exceeded"
    assert prompt_size(reply) + reply.usage.output_tokens == 4096
    assert messages.count_tokens(model=DUMMY, messages=too_long).input_tokens > 4100
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        messages.create(model=DUMMY, max_tokens=1, messages=too_long)


def test_a_cut_document_and_a_bad_schema_are_errors_that_name_their_fields(messages):
    fields = {"model": DUMMY, "messages": QUESTION, "max_tokens": 8}
    broken = WEATHER | {"input_schema": record(city={"type": "town"})}
    for more, param in [
        (shaped({"type": "string", "minLength": 900}), "max_tokens"),
        ({"tools": [broken]}, "tools[0].input_schema"),
    ]:
        with pytest.raises(anthropic.BadRequestError) as refused:
            messages.create(**fields, **more)
        assert refused.value.body["error"]["param"] == param
