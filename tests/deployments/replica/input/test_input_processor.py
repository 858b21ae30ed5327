"""Prompts against the context: truncation, budgets, and what a client may set."""

import asyncio
import threading
from copy import deepcopy
from dataclasses import replace

import pytest

from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Chat, PromptRequest
from deployments.replica.input import render_limit
from tests.deployments.replica.rendering import CONTEXT, Writer, generation_of, say

TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>{% endif %}"""
LONG = [100 + at % 1000 for at in range(CONTEXT + 50)]


@pytest.fixture(scope="module")
def writer():
    return Writer.of_template(TEMPLATE)


def refusal(function, *arguments, **keywords):
    with pytest.raises(ApiError) as caught:
        function(*arguments, **keywords)
    return caught.value.code, caught.value.param


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": 5}, LONG[-5:]),
        ({"truncate_prompt_tokens": 5, "truncation_side": "right"}, LONG[:5]),
        ({"truncate_prompt_tokens": -1, "max_tokens": 96}, LONG[96 - CONTEXT :]),
        ({"truncate_prompt_tokens": -1}, LONG[-CONTEXT * 3 // 4 :]),
    ],
)
def test_truncation(writer, fields, kept):
    assert writer.prompt(LONG, **fields).tokens == kept


def test_text_far_beyond_the_context_is_refused_unless_it_is_to_be_truncated(writer):
    chat = Chat([say("user", "\n" * CONTEXT * 90 + " end")])
    assert refusal(writer.prompt, chat) == ("context_length_exceeded", "messages")
    assert writer.prompt(chat, truncate_prompt_tokens=3).ending == " end<|im_end|><|im_start|>"


@pytest.fixture
def encoded(writer, monkeypatch):
    """The size of each text that is tokenized, and whether that was on the event loop."""
    calls, encode = [], writer.inputs.tokenizer.encode

    def noting(text, **options):
        calls.append((len(text), threading.current_thread() is threading.main_thread()))
        return encode(text, **options)

    monkeypatch.setattr(writer.inputs.tokenizer, "encode", noting)
    return calls


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("is_chat", [False, True])
def test_text_that_truncation_drops_is_not_tokenized(writer, encoded, is_chat, side):
    def kept(repeats, **fields):
        text = "Start. " + "Some words, and more. " * repeats + "End."
        return writer.prompt(Chat([say("user", text)]) if is_chat else text, **fields).tokens

    tokens = kept(50_000, truncate_prompt_tokens=100, truncation_side=side)
    assert sum(size for size, _ in encoded) < 5000
    assert tokens == (kept(100)[-100:] if side == "left" else kept(100)[:100])


def test_truncation_to_more_than_the_context_does_not_lift_the_length_check(writer):
    refused = refusal(writer.prompt, "\n" * CONTEXT * 90, truncate_prompt_tokens=2**30)
    assert refused == ("context_length_exceeded", "messages")


@pytest.mark.parametrize(("count", "is_on_loop"), [(1, True), (8, False)])
def test_short_prompts_leave_the_loop_by_their_total_size(writer, encoded, count, is_on_loop):
    generation = replace(generation_of(""), prompts=["word " * 800] * count)
    asyncio.run(writer.inputs.prompts(PromptRequest(generation)))
    assert encoded == [(4000, is_on_loop)] * count


@pytest.fixture(scope="module")
def looping():
    loops = "{% for a in rows %}{% for b in rows %}{% for c in rows %}" + "{% endfor %}" * 3
    chat = Chat([say("user", "Hi")], template_arguments={"rows": [0] * 10_000})
    return Writer.of_template(loops + TEMPLATE), chat


def test_rendering_has_a_limit(looping, monkeypatch):
    writer, chat = looping
    monkeypatch.setattr(render_limit, "RENDER_SECONDS", 0.05)
    with pytest.raises(ApiError, match=r"the limit of 0\.05 s of CPU time"):
        writer.prompt(chat)


def test_rendering_stops_when_its_client_leaves(looping, monkeypatch):
    writer, chat = looping
    started = threading.Event()
    monkeypatch.setattr(render_limit, "thread_time", lambda: started.set() or 0)  # No time passes.

    async def leave():
        task = asyncio.create_task(writer.inputs.prompts(PromptRequest(generation_of(chat))))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])  # It ends only when its thread is free.
        return task.cancelled()

    assert asyncio.run(leave())


def test_a_schema_that_truncation_would_cut_is_left_out(writer):
    chat = Chat([say("user", "Hi")])
    assert writer.prompt(chat, "{}", "auto", truncate_prompt_tokens=100).shows_schema
    short = writer.prompt(chat, "{}", "auto", truncate_prompt_tokens=6)
    assert (short.ending, short.shows_schema) == ("<|im_start|>Hi<|im_end|><|im_start|>", False)


def test_a_budget_beyond_the_context_is_refused_or_fitted(writer):
    budget, prompt = writer.inputs.budget, writer.prompt(LONG[:96])
    too_much = generation_of([], 64000)
    assert refusal(budget, too_much, prompt) == ("context_length_exceeded", "max_tokens")
    assert budget(generation_of([], 64000, budget_may_shrink=True), prompt) == CONTEXT - 96
    fitted, full = generation_of([], 5, budget_may_shrink=True), writer.prompt(LONG[:CONTEXT])
    assert refusal(budget, fitted, full) == ("context_length_exceeded", "messages")


def test_how_a_chat_ends(writer):
    messages = [say("user", "A"), say("assistant", "B ")]
    assert writer.text(messages).endswith("B <|im_end|><|im_start|>")
    assert writer.text(messages, add_generation_prompt=False).endswith("B <|im_end|>")
    assert writer.text(messages, continue_final_message=True).endswith("<|im_start|>B ")
    refused = refusal(writer.text, messages[:1], continue_final_message=True)
    assert refused == ("invalid_value", "continue_final_message")


@pytest.mark.parametrize("variable", ["chat_template", "tools", "bos_token", "messages"])
def test_a_client_sets_no_variable_that_would_replace_ours(writer, variable):
    refused = refusal(writer.text, [say("user", "Hi")], template_arguments={variable: "x"})
    assert refused == ("invalid_value", f"chat_template_kwargs.{variable}")


def test_an_image_sent_to_a_text_model_is_named(writer):
    messages = [say("user", ["Look", Image(b"", "messages[0].content[1]")])]
    assert refusal(writer.text, messages) == ("unsupported_parameter", "messages[0].content[1]")


def test_a_model_with_no_template_takes_raw_prompts_and_refuses_chats(tokenizer):
    bare = deepcopy(tokenizer)
    bare.chat_template = None
    writer = Writer("hf", bare)
    assert writer.prompt("Hi").tokens == tokenizer.encode("Hi")
    assert refusal(writer.text, [say("user", "Hi")]) == ("invalid_value", "messages")
