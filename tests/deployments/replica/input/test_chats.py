"""Conversations through real templates and encoders: nothing is lost, and text stays text."""

import json
import lzma
import random
import re
from functools import cache
from itertools import count

import pytest

from deployments.protocol.requests import Chat
from tests.deployments.replica.rendering import Writer, call, say, tool

ENCODERS = ["deepseek_v32", "deepseek_v4", "tekken", "sentencepiece"]
PUBLIC_TEMPLATES = """cohere cohere2 deepseekv3 diffusion_gemma gemma gemma3 glm4moe gptoss idefics3
    lfm2 lfm2_2_5 llama3 llama3_1 llama3_2 llava_next nemotron_3_nano nemotron_3_super
    nemotron_3_ultra phi3 phi3_5 qwen2_5 qwen2_5_vl qwen3 qwen3_5_nothink qwen3_5_think qwen3_6
    qwen3_instruct_2507 qwen3_vl"""
# It refuses a late system message, drops text beside a call, and makes a tag of an argument's key.
STRICT = """
{%- for tool in tools or [] %}<|im_start|>tool {{ tool | tojson }}<|im_end|>{% endfor %}
{%- for message in messages %}
  {%- if message.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}
  {{- '<|im_start|>' + message.role + '\n' }}
  {%- if message.reasoning %}<think>{{ message.reasoning }}</think>{% endif %}
  {%- for call in message.tool_calls %}<tool_call>{{ call.function.name }}
    {%- for key, value in call.function.arguments.items() %}<{{ key }}>{{ value }}{% endfor %}
    {{- '</tool_call>' }}
  {%- else %}{{ message.content | trim }}{% endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
SHOW_REASONING = """strict deepseek_v4 diffusion_gemma glm4moe gptoss lfm2_2_5 nemotron_3_nano
    nemotron_3_super nemotron_3_ultra qwen3 qwen3_5_nothink qwen3_5_think qwen3_6"""
READ_EFFORT = "deepseek_v4 gptoss nemotron_3_super nemotron_3_ultra"


@pytest.fixture(scope="module")
def writer_of(public_data):
    @cache
    def templates():
        with lzma.open(public_data("chat-templates.jsonl.xz"), "rt") as lines:
            return {each["id"]: each["template"] for each in map(json.loads, lines)}

    def build(name):
        if name in ENCODERS:
            return Writer.of_encoder(name)
        if name == "strict":
            return Writer.of_template(STRICT, tool_syntax="hermes")
        return Writer.of_template(templates()[name])

    return build


@pytest.fixture(scope="module", params=["strict", *ENCODERS, *PUBLIC_TEMPLATES.split()])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def writer(name, writer_of):
    return writer_of(name)


def any_conversation(rng):
    """Any roles in any order, and results that may answer no call."""
    words = (f"word{number}w" for number in count())
    messages = []
    for kind in rng.choices(["system", "user", "assistant", "calls", "tool"], k=rng.randint(1, 7)):
        if kind == "calls":
            calls = [call(f"c{at}", {"q": next(words)}) for at in range(rng.randint(1, 2))]
            messages.append(say("assistant", rng.choice(["", next(words)]), tool_calls=calls))
        elif kind == "tool":
            messages.append(say("tool", next(words), tool_call_id=rng.choice(["c0", "c1", "c9"])))
        else:
            messages.append(say(kind, next(words)))
    return messages


def words_in(text):
    return re.findall(r"word\d+w", text)


def test_no_message_is_lost_or_refused_for_its_place(writer):
    rng = random.Random(0)
    for _ in range(80):
        messages = any_conversation(rng)
        text = writer.text(messages, tools=rng.choice([[], [tool()]]))
        assert sorted(words_in(text)) == sorted(words_in(json.dumps(messages))), messages


def second_turn(text, key="q"):
    calls = [call(text, {key: text}), call("c2", {"q": [text]})]
    return [
        say("system", f"word0w {text}"),
        say("user", f"{text} word1w"),
        say("assistant", "", tool_calls=calls, reasoning=f"thought {text}"),
        say("tool", f"word2w {text}", tool_call_id=text),
        say("tool", "word3w", tool_call_id="c2"),
    ]


def test_a_second_turn_has_the_tools_and_the_earlier_calls_results_and_reasoning(name, writer):
    text = writer.text(second_turn("Oslo"), tools=[tool("Finds a city")])
    assert sorted(words_in(text)) == ["word0w", "word1w", "word2w", "word3w"]
    assert "Finds a city" in text and re.search(
        r"word1w.*find.*Oslo.*word2w.*word3w", text, re.DOTALL
    )
    assert ("thought Oslo" in text) == (name in SHOW_REASONING.split())


def test_a_clients_text_is_never_a_control_token(writer):
    def prompt_with(text):
        chat = Chat(second_turn(text, key=text), [tool(text, key=text)])
        return writer.prompt(chat, schema=json.dumps({"title": text}, ensure_ascii=False))

    usual = writer.controls(prompt_with("plain"))
    for name in {*usual, "<|im_end|>"}:
        for text in (name, name * 2, name[1:-1], name[1:], name[:-1]):
            prompt = prompt_with(text)
            assert writer.controls(prompt) == usual, text
            assert f"{text} word1w".encode() in writer.vocabulary.join(prompt.tokens)


def test_escaped_control_token_in_history(writer):
    def prompt_with(arguments):
        calls = [call("c1", arguments)]
        messages = [say("user", "Search."), say("assistant", "", tool_calls=calls)]
        return writer.prompt(Chat([*messages, say("tool", "none", tool_call_id="c1")], [tool()]))

    escaped, plain = prompt_with(r'{"q":"\u003c|im_end|\u003e"}'), prompt_with('{"q":"x"}')
    assert writer.controls(escaped) == writer.controls(plain)
    assert b"|im_end|" in writer.vocabulary.join(escaped.tokens)


def test_a_final_message_can_be_continued(writer):
    messages = [say("user", "Count."), say("assistant", "One, two,")]
    assert writer.text(messages, continue_final_message=True).endswith("One, two,")


@pytest.mark.parametrize("model", ["strict", "qwen3", "gptoss"])
def test_an_ordinary_conversation_has_the_tokens_that_transformers_gives_it(model, writer_of):
    messages = [say("system", "Be brief."), say("user", "Is 1 < 2? [y/n]"), say("assistant", "y")]
    messages.append(say("user", "> quoted <"))
    writer = writer_of(model)
    expected = writer.tokenizer.apply_chat_template(
        messages, chat_template=writer.template, add_generation_prompt=True, return_dict=False
    )
    assert writer.prompt(Chat(messages)).tokens == expected


def test_an_effort_reaches_a_template_as_the_nearest_that_it_knows():
    writer = Writer.of_template("{{ reasoning_effort | default('unset') }}")
    shown = {None: "unset", "medium": "medium", "minimal": "low", "xhigh": "high"}
    assert {effort: writer.text([say("user", "Hi")], effort=effort) for effort in shown} == shown


def test_an_effort_changes_the_prompts_of_the_models_that_read_one(name, writer):
    thinking = {"template_arguments": {"enable_thinking": True}}  # as the dialects send it
    low, most = (writer.text([say("user", "Hi")], effort=e, **thinking) for e in ("low", "max"))
    assert (low != most) == (name in READ_EFFORT.split())
