"""The same two calls, as each family's template or encoder writes them."""

import json
from typing import NamedTuple

from tests.deployments.replica.scripted import marked_tokenizer
from tests.driving import BOOLEAN, INTEGER, STRING, array, record

TOOLS = {
    "ship": record(zip=STRING, boxes=INTEGER, rush=BOOLEAN, to=record(tags=array(STRING))),
    "ping": {"type": "object", "properties": {}},
}
CALLS = [
    ("ship", {"zip": "0150", "boxes": 2, "rush": True, "to": {"tags": ["a", "b"]}}),
    ("ping", {}),
]

_TO = '{"tags": ["a", "b"]}'
_JSON = f'{{"zip": "0150", "boxes": 2, "rush": true, "to": {_TO}}}'
_VALUES = [("zip", "0150"), ("boxes", "2"), ("rush", "true"), ("to", _TO)]
_KINDS = {"zip": "string", "boxes": "number", "rush": "boolean", "to": "object"}


class Native(NamedTuple):
    parser: str  # vLLM's
    text: str
    calls: list = CALLS


def parsed_by_vllm(parser, text, tools):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tool_parsers import ToolParserManager

    functions = [{"name": name, "parameters": schema} for name, schema in tools.items()]
    offered = [{"type": "function", "function": function} for function in functions]
    request = ChatCompletionRequest(messages=[], tools=offered)
    reader = ToolParserManager.get_tool_parser(parser)(marked_tokenizer(), request.tools)
    calls = reader.extract_tool_calls(text, request).tool_calls
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def _each(pattern):
    return "".join(
        pattern.format(key=key, value=value, kind=_KINDS[key], is_string=str(key == "zip").lower())
        for key, value in _VALUES
    )


def _dsml(calls, blank=""):
    invoke, parameter = f"｜DSML｜{blank}invoke", f"｜DSML｜{blank}parameter"
    values = _each(f'<{parameter} name="{{key}}" string="{{is_string}}">{{value}}</{parameter}>\n')
    return (
        f'\n\n<｜DSML｜{calls}>\n<{invoke} name="ship">\n{values}</{invoke}>\n'
        f'<{invoke} name="ping">\n\n</{invoke}>\n</｜DSML｜{calls}>'
    )


NATIVE = {
    "qwen3_coder": Native(
        "qwen3_coder",
        "<tool_call>\n<function=ship>\n"
        + _each("<parameter={key}>\n{value}\n</parameter>\n")
        + "</function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
    ),
    "glm45": Native(
        "glm45",
        "<tool_call>ship\n"
        + _each("<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n")
        + "</tool_call>\n<tool_call>ping\n</tool_call>",
    ),
    "glm47": Native(
        "glm47",
        "<tool_call>ship"
        + _each("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>")
        + "</tool_call><tool_call>ping</tool_call>",
    ),
    "harmony": Native(
        "openai",
        "<|channel|>commentary to=functions.ship <|constrain|>json<|message|>"
        + _JSON.replace(" ", "")
        + "<|call|>",
        CALLS[:1],
    ),
    "deepseek_v3": Native(
        "deepseek_v3",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>ship\n"
        f"```json\n{_JSON}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>ping\n"
        "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek_v31": Native(
        "deepseek_v31",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>ship<｜tool▁sep｜>{_JSON}<｜tool▁call▁end｜>"
        "<｜tool▁call▁begin｜>ping<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek_v32": Native("deepseek_v32", _dsml("function_calls")),
    "deepseek_v4": Native("deepseek_v4", _dsml("tool_calls")),
    "deepseek_v41": Native("deepseek_v41", _dsml(" calls", blank=" ")),
    "gemma4": Native(
        "gemma4",
        "<|tool_call>call:ship{zip:§0150§,boxes:2,rush:true,to:{tags:[§a§,§b§]}}<tool_call|>"
        "<|tool_call>call:ping{}<tool_call|>".replace("§", '<|"|>'),
    ),
    "kimi_k2": Native(
        "kimi_k2",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.ship:0"
        f"<|tool_call_argument_begin|>{_JSON}<|tool_call_end|><|tool_call_begin|>functions.ping:1"
        "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
    ),
    "kimi_k3": Native(
        "kimi_k3",
        '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="ship" index="1"<|sep|>'
        + _each('<|open|>argument key="{key}" type="{kind}"<|sep|>{value}<|close|>argument<|sep|>')
        + '<|close|>call<|sep|><|open|>call tool="ping" index="2"<|sep|><|close|>call<|sep|>'
        "<|close|>tools<|sep|><|close|>message<|sep|>",
    ),
    "minimax_m2": Native(
        "minimax_m2",
        '<minimax:tool_call>\n<invoke name="ship">\n'
        + _each('<parameter name="{key}">{value}</parameter>\n')
        + '</invoke>\n<invoke name="ping">\n</invoke>\n</minimax:tool_call>',
    ),
    "minimax_m3": Native(
        "minimax_m3",
        '§<tool_call>\n§<invoke name="ship">§<zip>0150§</zip>§<boxes>2§</boxes>§<rush>true§</rush>'
        "§<to>§<tags>§<item>a§</item>§<item>b§</item>§</tags>§</to>§</invoke>\n"
        '§<invoke name="ping">§</invoke>\n§</tool_call>'.replace("§", "]<]minimax[>["),
    ),
    "mistral_v11": Native("mistral", f"[TOOL_CALLS]ship[ARGS]{_JSON}[TOOL_CALLS]ping[ARGS]{{}}"),
    "lfm2": Native(
        "lfm2",
        f"<|tool_call_start|>[ship(zip='0150', boxes=2, rush=True, to={_TO}), ping()]"
        "<|tool_call_end|>",
    ),
}
