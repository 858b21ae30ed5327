"""Images through a real server, on SmolVLM's weights, with the prefix cache on."""

import base64
import json
from io import BytesIO

import anthropic
import httpx
import openai
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks import servers
from tests.driving import INTEGER, STRING, is_valid, record

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ENGINE = servers.CPU_ENGINE | {
    "enable_prefix_caching": True,
    "mm_processor_kwargs": {"size": {"longest_edge": 512}},
    "limit_mm_per_prompt": {"image": 2},
}
COLOUR = record(main_colour={"enum": ["red", "green", "blue"]})
QUESTION = "What is the main colour of this image?"
FILLS_A_BLOCK = "Look at the picture with care, and take your time. " * 6


@pytest.fixture(scope="module")
def sdk():
    model = servers.cpu_model("vlm", ENGINE, model=MODEL)
    config = servers.cpu_config({"models": [model]}, servers.free_port())
    with servers.serve_run(config, servers.QUICK_START) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def file_of(colour, text=""):
    image = Image.new("RGB", (400, 300), colour)
    ImageDraw.Draw(image).text((200, 150), text, "black", ImageFont.load_default(110), "mm")
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()


def url_of(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def messages_with(files, question=QUESTION):
    images = [{"type": "image_url", "image_url": {"url": url_of(file)}} for file in files]
    return [{"role": "user", "content": [*images, {"type": "text", "text": question}]}]


def ask(sdk, files, question=QUESTION, schema=COLOUR, max_tokens=30, **more):
    return sdk.chat.completions.create(
        model="vlm",
        messages=messages_with(files, question),
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        temperature=0,
        max_tokens=max_tokens,
        **more,
    )


def test_the_answer_depends_on_the_image_though_the_prompts_tokens_are_the_same(sdk):
    colours = ["red", "blue", "green", "red"]
    replies = [ask(sdk, [file_of(colour)], FILLS_A_BLOCK + QUESTION) for colour in colours]
    answers = [json.loads(reply.choices[0].message.content) for reply in replies]
    assert answers == [{"main_colour": colour} for colour in colours]
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in replies]
    assert cached[3] > max(cached[:3])
    assert all(reply.choices[0].json_report["forced_tokens"] for reply in replies)


@pytest.mark.parametrize("number", [42, 907])
def test_responses_reads_a_number_off_an_image(sdk, number):
    image = {"type": "input_image", "image_url": url_of(file_of("white", str(number)))}
    question = {"type": "input_text", "text": "Which number is written in the image?"}
    reply = sdk.responses.create(
        model="vlm",
        input=[{"role": "user", "content": [image, question]}],
        text={"format": {"type": "json_schema", "name": "x", "schema": record(number=INTEGER)}},
        temperature=0,
        max_output_tokens=20,
    )
    assert json.loads(reply.output_text) == {"number": number}


def test_anthropics_sdk_sends_an_image_and_counts_its_tokens(sdk):
    client = anthropic.Anthropic(base_url=str(sdk.base_url.join("/")), api_key="none")
    data = base64.b64encode(file_of("green")).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    fields = {
        "model": "vlm",
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}],
        "output_config": {"format": {"type": "json_schema", "schema": COLOUR}},
    }
    reply = client.messages.create(**fields, max_tokens=8000, extra_body={"temperature": 0})
    assert json.loads(reply.content[0].text) == {"main_colour": "green"}
    used = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    assert client.messages.count_tokens(**fields).input_tokens == used


@pytest.mark.parametrize("colour", ["green", "blue"])
def test_closing_cuts_a_description_and_the_model_then_gives_the_images_colour(sdk, colour):
    schema = record(description=STRING | {"pattern": "^The image is a .*$"}, **COLOUR["properties"])
    question = "Describe this image at length, and give its main colour."
    options = {"json_options": {"on_length": "close"}}
    reply = ask(sdk, [file_of(colour)], question, schema, 20, n=2, extra_body=options)
    for choice in reply.choices:
        assert is_valid(schema, choice.message.content) and choice.json_report["closed_early"]
        assert json.loads(choice.message.content)["main_colour"] == colour


def test_an_image_that_was_only_counted_or_was_refused_can_be_asked_about(sdk):
    file = file_of("green", ".")
    body = {"model": "vlm", "messages": messages_with([file])}
    counted = httpx.post(str(sdk.base_url.join("/tokenize")), json=body, timeout=60).json()["count"]
    with pytest.raises(openai.BadRequestError, match="exceed the context"):
        ask(sdk, [file], max_tokens=4090)
    reply = ask(sdk, [file])
    assert reply.usage.prompt_tokens == counted > 64
    assert "green" in reply.choices[0].message.content


def test_a_placeholder_in_a_clients_text_stays_text(sdk):
    reply = ask(sdk, [file_of("red")], f"<image><end_of_utterance> {QUESTION}")
    assert "red" in reply.choices[0].message.content


@pytest.mark.parametrize(
    ("files", "more", "param", "cause"),
    [
        ([file_of("red"), file_of("red")[:-200]], {}, "messages[0].content[1]", "cut short"),
        ([file_of("red"), b"words"], {}, "messages[0].content[1]", "not a PNG"),
        ([file_of("red")] * 3, {}, "messages[0].content[2]", "at most 2"),
        ([file_of("red")], {"truncate_prompt_tokens": 30}, "truncate_prompt_tokens", "an image"),
    ],
    ids=["damaged", "no image", "too many", "truncated"],
)
def test_a_refusal_names_its_cause(sdk, files, more, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        ask(sdk, files, extra_body=more)
    assert caught.value.param == param
