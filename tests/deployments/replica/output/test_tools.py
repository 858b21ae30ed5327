import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployments.protocol.events import Transcript
from deployments.replica.families import FAMILIES
from deployments.replica.input.chat.preambles import results_as_text, with_calls_as_text
from deployments.replica.output.calls import CallSplitter
from tests.deployments.replica.scripted import calls_of, marked_vocabulary, play
from tests.driving import STRING, record

STOCK, ADD = (
    '{"name": "stock", "arguments": {"part": "a} \\"{"}}',
    '{"name": "add", "arguments": {"a": 1, "b": 2}}',
)
BOTH = [("stock", {"part": 'a} "{'}), ("add", {"a": 1, "b": 2})]
HERMES = f"<tool_call>\n{STOCK}\n</tool_call>\n<tool_call>\n{ADD}\n</tool_call>"
WRITTEN = {
    "hermes": (HERMES, BOTH, "hermes"),
    "generic": (HERMES, BOTH, "hermes"),
    "llama3": (STOCK.replace("arguments", "parameters"), BOTH[:1], "llama3_json"),
    "mistral": (f"[TOOL_CALLS][{STOCK}, {ADD}]", BOTH, "mistral"),
}


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize("family", WRITTEN)
def test_each_family_reads_calls_as_vllms_parser_does(family, mode, tokenizer):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tool_parsers import ToolParserManager

    text, expected, parser = WRITTEN[family]
    vocabulary = marked_vocabulary()
    choice, tokens = play(vocabulary, [text], family, mode)
    assert (calls_of(choice), choice.text, choice.finish.reason) == (expected, "", "stop")
    raw = b"".join(vocabulary.text(t) for t in tokens if t not in vocabulary.end_tokens).decode()
    assert raw == text
    request = ChatCompletionRequest(
        messages=[], tools=[{"type": "function", "function": {"name": name}} for name, _ in BOTH]
    )
    tokenizer = copy.deepcopy(tokenizer)  # with `[ARGS]`, vLLM would expect Mistral's later syntax
    tokenizer.add_tokens([FAMILIES[family].opener, "</tool_call>"], special_tokens=True)
    parsed = ToolParserManager.get_tool_parser(parser)(tokenizer).extract_tool_calls(raw, request)
    assert [
        (call.function.name, json.loads(call.function.arguments)) for call in parsed.tool_calls
    ] == expected


@pytest.fixture(params=["markers are tokens", "markers are text"])
def either_vocabulary(request, vocabulary):
    return marked_vocabulary() if "tokens" in request.param else vocabulary


def test_under_auto_prose_is_free_until_a_call_opens(either_vocabulary):
    choice, _ = play(either_vocabulary, ["a < b <tool"], tools="auto")
    assert (choice.text, choice.calls) == ("a < b <tool", [])
    choice, _ = play(
        either_vocabulary,
        ["Sure. ", "<tool_call>", "nonsense"],
        tools="auto",
        close=True,
        budget=60,
    )
    assert choice.text == "Sure. " and choice.calls[0].name in ("stock", "add")


def test_under_none_no_call_can_open(either_vocabulary):
    choice, _ = play(either_vocabulary, [HERMES], tools="none")
    assert not choice.calls and "<tool_call>" not in choice.text


@pytest.mark.parametrize("family", ["hermes", "mistral"])
def test_without_parallel_calls_there_is_one(family):
    choice, _ = play(marked_vocabulary(), [WRITTEN[family][0]], family, "auto", parallel=False)
    assert calls_of(choice) == BOTH[:1]


@pytest.mark.parametrize("family", WRITTEN)
def test_with_a_format_the_reply_is_calls_or_a_document(family):
    options = {"tools": "auto", "schema": record(name=STRING)}
    choice, _ = play(marked_vocabulary(), [WRITTEN[family][0]], family, **options)
    assert (calls_of(choice), choice.text) == (WRITTEN[family][1], "")
    choice, _ = play(marked_vocabulary(), ['{"name": "stock"}'], family, **options)
    assert (choice.calls, choice.text) == ([], '{"name": "stock"}')


@pytest.mark.parametrize("family", WRITTEN)
def test_a_cut_call_is_truncated_or_closed_and_cut_prose_is_length(family):
    vocabulary, wish = marked_vocabulary(), [WRITTEN[family][0].replace("a}", "very " * 50)]
    assert play(vocabulary, wish, family, "auto", budget=35)[0].finish.reason == "truncated"
    closed, tokens = play(vocabulary, wish, family, "auto", budget=35, close=True)
    assert (closed.finish.reason, closed.finish.closed_early) == ("stop", True)
    assert calls_of(closed)[0][1]["part"].startswith("very") and len(tokens) <= 35
    assert play(vocabulary, ["word " * 50], family, "auto", budget=9)[0].finish.reason == "length"


@given(
    st.lists(
        st.dictionaries(st.text(), st.text() | st.dictionaries(st.text(), st.none())),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 9),
)
def test_calls_are_split_alike_however_the_text_arrives(arguments, size):
    text = json.dumps([{"name": "f", "arguments": each} for each in arguments])
    splitter, transcript = CallSplitter(0), Transcript(1)
    for start in range(0, len(text), size):
        for event in splitter.feed(text[start : start + size]):
            transcript.add(event)
    assert calls_of(transcript.choices[0]) == [("f", each) for each in arguments]


@pytest.mark.parametrize("family", WRITTEN)
def test_a_template_without_tools_is_shown_earlier_calls_as_the_model_writes_them(family):
    text, expected, _ = WRITTEN[family]
    calls = [
        {"id": "c", "function": {"name": name, "arguments": json.dumps(each)}}
        for name, each in expected
    ]
    history = [
        {"role": "assistant", "content": "", "tool_calls": calls},
        *[{"role": "tool", "content": "3"}] * 2,
    ]
    call, results = with_calls_as_text(history[0], FAMILIES[family]), results_as_text(history[1:])
    assert call == {"role": "assistant", "content": text}
    assert results["role"] == "user" and results["content"].count("3") == 2
