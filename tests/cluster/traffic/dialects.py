"""Each dialect's way to put a question, and to read its reply into answers."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.cluster.traffic.questions import Language
from tests.live.asking import shaped, tool, user

MODES = ("auto", "required", "none")


@dataclass
class Call:
    name: str
    arguments: str = ""


@dataclass
class Answer:
    """One choice of a reply."""

    text: str = ""
    thoughts: str = ""
    calls: list[Call] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    report: dict = field(default_factory=dict)
    was_cut: bool | None = None  # None until the reply says that it has ended


def _present(**fields):
    return {name: value for name, value in fields.items() if value}


def _shared(question):
    body = {"model": question.model, "stream": question.stream, "json_options": question.options}
    if language := question.language:
        body["structured_outputs"] = {language.kind: language.source}
    if question.thinking:
        body["thinking_token_budget"] = question.thinking
    return body | question.sampling


def _url(image):
    return f"data:image/png;base64,{image}"


def _completion_fields(question):
    body = _shared(question) | {"max_tokens": question.budget, "n": question.n}
    if question.schema:
        body |= shaped(question.schema)
    elif question.json_mode:
        body["response_format"] = {"type": "json_object"}
    return body | _present(stop=question.stop)


def completion_body(question):
    body = _completion_fields(question) | {"prompt": question.text}
    return body | _present(logprobs=2 * question.logprobs)


def _chat_tool(name, takes):
    if not isinstance(takes, Language):
        return tool(name, takes)
    format = {"type": "grammar", "grammar": {"syntax": "regex", "definition": takes.source}}
    return {"type": "custom", "custom": {"name": name, "format": format}}


def chat_body(question):
    content = question.text
    if question.image:
        image = {"type": "image_url", "image_url": {"url": _url(question.image)}}
        content = [image, {"type": "text", "text": content}]
    body = _completion_fields(question) | {"messages": user(content)}
    if question.tools:
        named = {"type": "function", "function": {"name": question.tool_choice}}
        body["tools"] = [_chat_tool(*each) for each in question.tools.items()]
        body["tool_choice"] = question.tool_choice if question.tool_choice in MODES else named
        body["parallel_tool_calls"] = question.parallel
    return body | _present(
        logprobs=question.logprobs,
        top_logprobs=2 * question.logprobs,
        reasoning_effort=question.thinking and "low",
    )


def read_completion(events, text):
    """Chats too. A whole reply reads as a stream of one chunk."""
    answers = defaultdict(Answer)
    for choice in (choice for event in events for choice in event["choices"]):
        answer, said = answers[choice["index"]], choice.get("delta") or choice.get("message") or {}
        assert answer.was_cut is None, "a choice goes on after its finish_reason"
        answer.text += choice.get("text") or said.get("content") or ""
        answer.thoughts += said.get("reasoning", "")
        for call in said.get("tool_calls", ()):
            piece = call.get("function") or call["custom"]
            if "name" in piece:
                answer.calls.append(Call(piece["name"]))
            answer.calls[call.get("index", -1)].arguments += piece.get("arguments", "")
            answer.calls[call.get("index", -1)].arguments += piece.get("input", "")
        logprobs = choice["logprobs"] or {}
        answer.logprobs += logprobs.get("token_logprobs", [])
        answer.logprobs += [entry["logprob"] for entry in logprobs.get("content", ())]
        if choice["finish_reason"]:
            answer.was_cut = choice["finish_reason"] == "length"
            answer.report = choice.get("json_report", {})
    return list(answers.values())


def _response_tool(name, takes):
    if not isinstance(takes, Language):
        return {"type": "function", "name": name, "parameters": takes}
    format = {"type": "grammar", "syntax": "regex", "definition": takes.source}
    return {"type": "custom", "name": name, "format": format}


def response_body(question):
    content = [{"type": "input_text", "text": question.text}]
    if question.image:
        content.append({"type": "input_image", "image_url": _url(question.image)})
    body = _shared(question) | {"input": user(content), "max_output_tokens": question.budget}
    if question.schema:
        body["text"] = {"format": {"type": "json_schema", "name": "out", "schema": question.schema}}
    elif question.json_mode:
        body["text"] = {"format": {"type": "json_object"}}
    if question.tools:
        named = {"type": "function", "name": question.tool_choice}
        body["tools"] = [_response_tool(*each) for each in question.tools.items()]
        body["tool_choice"] = question.tool_choice if question.tool_choice in MODES else named
        body["parallel_tool_calls"] = question.parallel
    return body | _present(
        stop=question.stop,
        include=question.logprobs and ["message.output_text.logprobs"],
        reasoning=question.thinking and {"effort": "low"},
    )


def final_response(events):
    return events[-1].get("response", events[-1])


def read_response(events, text):
    response = final_response(events)
    was_cut = {"completed": False, "incomplete": True}[response["status"]]
    answer, whole = Answer(report=response.get("json_report", {}), was_cut=was_cut), ""
    for item in response["output"]:
        if "call_id" in item:
            answer.calls.append(Call(item["name"], item.get("arguments", item.get("input"))))
            whole += answer.calls[-1].arguments
            continue
        (part,) = item["content"]
        whole += part["text"]
        if item["type"] == "reasoning":
            answer.thoughts += part["text"]
        else:
            answer.text += part["text"]
            answer.logprobs += [entry["logprob"] for entry in part["logprobs"]]
    if len(events) > 1:
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert "".join(event.get("delta", "") for event in events) == whole, "the deltas differ"
    return [answer]


def message_body(question):
    content = [{"type": "text", "text": question.text}]
    if question.image:
        source = {"type": "base64", "media_type": "image/png", "data": question.image}
        content.insert(0, {"type": "image", "source": source})
    body = _shared(question) | {"messages": user(content), "max_tokens": question.budget}
    if question.schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": question.schema}}
    if question.tools:
        choice = question.tool_choice
        kind = {"auto": "auto", "required": "any", "none": "none"}.get(choice, "tool")
        body["tools"] = [{"name": k, "input_schema": v} for k, v in question.tools.items()]
        body["tool_choice"] = {"type": kind} | _present(
            name=kind == "tool" and choice,
            disable_parallel_tool_use=kind != "none" and not question.parallel,
        )
    return body | _present(
        stop_sequences=question.stop and [question.stop],
        thinking=question.thinking and {"type": "enabled", "budget_tokens": question.thinking},
    )


def _inputs_as_sent(text):
    """Parsing would hide a repeated key, and round a number."""
    for start in re.finditer(r'"type": "tool_use",[^{]*"input": ', text):
        yield text[start.end() : json.JSONDecoder().raw_decode(text, start.end())[1]]


def read_message(events, text):
    answer, inputs = Answer(), _inputs_as_sent(text)
    for event in events:
        piece = event.get("content_block") or event.get("delta") or event
        for block in event.get("content", [piece]):
            answer.text += block.get("text", "")
            answer.thoughts += block.get("thinking", "")
            if block.get("type") == "tool_use":
                answer.calls.append(Call(block["name"], next(inputs) if len(events) == 1 else ""))
            elif "partial_json" in block:
                answer.calls[-1].arguments += block["partial_json"]
        if piece.get("stop_reason"):
            answer.was_cut = piece["stop_reason"] in ("max_tokens", "model_context_window_exceeded")
            answer.report = piece.get("json_report", {})
    return [answer]


class Dialect(NamedTuple):
    name: str
    path: str
    body: Callable
    read: Callable  # of a reply's events, and its text
    last_event: tuple[str, ...]  # a stream that succeeds ends with one of these
    can: set[str]


_RAW = {"JSON mode", "grammars", "logprobs", "stops"}
_TURNS = {"tools", "thinking", "images", "stops"}
CHAT = Dialect(
    "chat",
    "/v1/chat/completions",
    chat_body,
    read_completion,
    ("data: [DONE]",),
    _RAW | _TURNS | {"n", "custom tools"},
)
COMPLETIONS = Dialect(
    "completions",
    "/v1/completions",
    completion_body,
    read_completion,
    CHAT.last_event,
    _RAW | {"n"},
)
RESPONSES = Dialect(
    "responses",
    "/v1/responses",
    response_body,
    read_response,
    ("event: response.completed", "event: response.incomplete"),
    _RAW | _TURNS | {"custom tools"},
)
MESSAGES = Dialect(
    "messages", "/v1/messages", message_body, read_message, ("event: message_stop",), _TURNS
)
DIALECTS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)
