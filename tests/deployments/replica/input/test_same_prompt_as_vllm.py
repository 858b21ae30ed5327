"""A conversation that stock vLLM renders whole and in order gets the same prompt from us."""

import json
import lzma

import pytest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.renderers import ChatParams

from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.replica.input.chat.renderer import REFUSALS
from tests.deployments.replica.rendering import Writer, call, say, tool

NAMES = """deepseekv3 diffusion_gemma gemma3 glm4moe gptoss lfm2_2_5 llama3_1 nemotron_3_nano phi3
    qwen2_5 qwen3 qwen3_5_think qwen3_vl"""
QUESTION, IDS = say("user", "Zq"), ("a1b2c3d4e", "f5g6h7i8j")
CALLS = [call(IDS[0], {"q": "Zone"}), call(IDS[1], {"q": "Ztwo"})]
RESULTS = [say("tool", f"Zresult{n}", tool_call_id=id) for n, id in enumerate(IDS)]
CONVERSATIONS = [
    [QUESTION],
    [say("system", "Zs"), QUESTION, say("assistant", "Za"), say("user", "Zagain")],
    [QUESTION, say("assistant", "Za", reasoning="Zthought"), say("user", "Zagain")],
    [QUESTION, say("assistant", None, tool_calls=CALLS[:1]), RESULTS[0]],
    [QUESTION, say("assistant", "Zwait", tool_calls=CALLS), *RESULTS],
]
# Like Kimi K2's, it loops over parts, which makes vLLM send them, and prints them beside a call.
PRINTS_PARTS = """{% for t in tools or [] %}{{ t | tojson }}{% endfor %}
{%- for message in messages %}[{{ message.role }}]
  {%- if message.tool_calls %}{% if message.content %}{{ message.content }}{% endif %}
    {%- for c in message.tool_calls %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}
  {%- elif message.content is string %}{{ message.content }}
  {%- else %}{% for content in message['content'] %}{{ content.text }}{% endfor %}
  {%- endif %}<|im_end|>
{%- endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"""


def ours(writer, body):
    chat = ChatRequest.model_validate(body).task({}).generation.prompts
    return writer.vocabulary.decode(writer.prompt(chat).tokens)


def stock(writer, body):
    request = ChatCompletionRequest.model_validate(json.loads(json.dumps(body)))
    tools = [each.model_dump() for each in request.tools] if request.tools else None
    variables = {"tools": tools, "add_generation_prompt": True, "tokenize": False}
    params = ChatParams(chat_template=writer.template, chat_template_kwargs=variables)
    return writer.vllm_renderer.render_messages(request.messages, params)[1]["prompt"]


def compare(writer):
    """Returns how many conversations stock vLLM could render."""
    compared = 0
    for messages in CONVERSATIONS:
        for tools in ({}, {"tools": [tool("Ztool")]}):
            body = {"messages": messages} | tools
            try:
                expected = stock(writer, body)
            except REFUSALS:
                continue
            sent = json.dumps(body)
            words = ("Zs", "Za", "Zwait", "Zone", "Ztwo", "Zresult0", "Zresult1")
            places = [expected.find(word) for word in words if word in sent]
            is_whole = -1 not in places and places == sorted(places)
            is_whole &= ("Ztool" in expected) == bool(tools)
            if is_whole and "'type': 'text'" not in expected:
                assert ours(writer, body) == expected
                compared += 1
    return compared


@pytest.mark.parametrize("name", NAMES.split())
def test_a_public_templates_prompt_is_vllms(name, public_data):
    with lzma.open(public_data("chat-templates.jsonl.xz"), "rt") as lines:
        templates = {each["id"]: each["template"] for each in map(json.loads, lines)}
    assert compare(Writer.of_template(templates[name])) >= 3


def test_a_calls_text_is_never_printed_as_a_list_of_parts():
    writer = Writer.of_template(PRINTS_PARTS)
    assert compare(writer) == 8
    for content, shown in [(None, ""), ("", ""), ("Zwait", "Zwait")]:
        messages = [QUESTION, say("assistant", content, tool_calls=CALLS[:1]), RESULTS[0]]
        assert f"[assistant]{shown}<tool_call>" in ours(writer, {"messages": messages})
