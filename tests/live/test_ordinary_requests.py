"""Requests from public reports that other servers take, on the real engine."""

import base64
import io
import json

import PIL.Image
import pytest

from tests.driving import STRING, record
from tests.live.asking import CLOSE, REAL, ask, choice_of, refusal_of, shaped, tool, user

WEATHER = tool("weather", record(city=STRING | {"maxLength": 8}))
DANGLING = tool("crop", {"type": "object", "properties": {"mode": {"$ref": "#/$defs/CropMode"}}})
IMPOSSIBLE = tool("count", record(n={"type": "integer", "minimum": 2, "maximum": 1}))


def called(reply):
    return [call["function"]["name"] for call in choice_of(reply)["message"]["tool_calls"]]


def test_broken_tools_are_left_out_of_the_prompt_and_the_masks(http):
    fields = {"tool_choice": "required", "parallel_tool_calls": False} | CLOSE
    mixed = ask(http, tools=[DANGLING, WEATHER, IMPOSSIBLE], **fields)
    assert (
        called(mixed) == ["weather"] and mixed.headers["x-ignored-fields"] == "tools[0], tools[2]"
    )
    sound = ask(http, tools=[WEATHER], **fields)
    assert mixed.json()["usage"]["prompt_tokens"] == sound.json()["usage"]["prompt_tokens"]


def test_a_broken_tool_is_refused_if_it_is_forced_or_alone(http):
    forced = {"type": "function", "function": {"name": "crop"}}
    error = refusal_of(ask(http, tools=[WEATHER, DANGLING], tool_choice=forced))
    assert (error["code"], error["param"]) == ("invalid_schema", "tools[1].function.parameters")
    assert refusal_of(ask(http, tools=[DANGLING]))["pointer"] == "/properties/mode/$ref"


def test_a_property_with_a_required_flag_is_required(http):
    parameters = {"type": "object", "properties": {"id": {"type": "boolean", "required": True}}}
    reply = ask(http, tools=[tool("f", parameters)], tool_choice="required", n=4, **CLOSE)
    calls = [call for each in reply.json()["choices"] for call in each["message"]["tool_calls"]]
    assert {tuple(json.loads(call["function"]["arguments"])) for call in calls} == {("id",)}


def test_a_text_model_is_told_of_a_tools_image_but_refuses_the_users(http):
    file = io.BytesIO()
    PIL.Image.new("RGB", (32, 32)).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    image = {"type": "image_url", "image_url": {"url": url}}
    call = {"id": "c", "type": "function", "function": {"name": "snapshot", "arguments": "{}"}}
    history = [
        *user("Check the page."),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "ok"}, image]},
    ]
    reply = ask(http, messages=history + user("Say hi."), max_tokens=4)
    assert choice_of(reply) and reply.headers["x-ignored-fields"] == "messages[2].content[1]"
    tokens = http.post("/tokenize", json={"messages": history}).json()["tokens"]
    assert "ok\n[An image" in http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    assert refusal_of(ask(http, messages=user([image])))["code"] == "unsupported_parameter"


def test_a_responses_input_is_counted_as_it_is_billed(sdk):
    fields = {"model": REAL, "input": "Hello there.", "instructions": "Be brief."}
    response = sdk.responses.create(**fields, max_output_tokens=1)
    assert sdk.responses.input_tokens.count(**fields).input_tokens == response.usage.input_tokens


def test_the_first_of_many_stop_strings_ends_the_text(sdk):
    fields = {"model": REAL, "prompt": "1, 2, 3, 4,", "max_tokens": 12, "temperature": 0}
    stops = [f"<{number}>" for number in range(62)] + ["7", "6"]
    assert sdk.completions.create(**fields, stop=stops).choices[0].text == " 5, "


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_an_echoed_prompt_has_the_logprobs_that_generating_it_gives(sdk, max_tokens):
    fields = {"model": REAL, "temperature": 0, "logprobs": 1}
    generated = sdk.completions.create(prompt="The sky is", max_tokens=2, **fields).choices[0]
    prompts = ["Hi there", "The sky is" + generated.text]
    reply = sdk.completions.create(prompt=prompts, max_tokens=max_tokens, echo=True, **fields)
    text, logprobs = reply.choices[1].text, reply.choices[1].logprobs
    assert "".join(logprobs.tokens) == text and text.startswith(prompts[1])
    assert logprobs.text_offset[:3] == [0, 3, 7] and len(logprobs.tokens) == 5 + max_tokens
    assert (logprobs.token_logprobs[0], logprobs.top_logprobs[0]) == (None, None)
    assert logprobs.token_logprobs[3:5] == pytest.approx(
        generated.logprobs.token_logprobs, abs=0.01
    )
    # The likeliest token is listed, and so is the prompt's own if that is another.
    assert [len(top) for top in logprobs.top_logprobs[1:5]] == [2, 2, 1, 1]
    assert reply.usage.completion_tokens == 2 * max_tokens


def test_a_value_is_copied_only_from_the_named_message_and_has_its_place(http):
    messages = user("Extract the invoice number (for example INV-0001).")
    messages += user([{"type": "text", "text": text} for text in ("Hi 😀", "I paid é INV-7342.")])
    schema = record(number={"type": "string", "pattern": "^INV-[0-9]{4}$", "x-verbatim": True})
    fields = shaped(schema) | {"messages": messages, "json_options": {"sources": [1]}}
    choice = choice_of(ask(http, **fields))
    assert json.loads(choice["message"]["content"]) == {"number": "INV-7342"}
    place = {"message": 1, "part": 1, "start": 9, "end": 17}
    assert choice["json_report"]["sources"] == {"/number": place}
