"""Syntaxes that are derived from small templates, each with one habit of real ones."""

import json
import logging

import pytest

from deployments.config import Markers, ModelSettings
from deployments.protocol.requests import Chat
from deployments.replica.families import FAMILIES
from deployments.replica.input.output_structures import thinking_state
from deployments.replica.input.syntax.detection import detect_family
from tests.deployments.replica.native_calls import NATIVE
from tests.deployments.replica.rendering import Writer, call, say
from tests.deployments.replica.scripted import calls_of, marked_vocabulary, play
from tests.driving import BOOLEAN, INTEGER, STRING, array, record

TOOLS = {
    "ship": record(boxes=INTEGER, rush=BOOLEAN, to=record(tags=array(STRING)), zip=STRING),
    "ship_back": record(why=STRING),
    "ping": {"type": "object", "properties": {}},
}
CALLS = [
    ("ship", {"boxes": 2, "rush": False, "to": {"tags": ["a", "b c"]}, "zip": "0150"}),
    ("ping", {}),
    ("ship_back", {"why": "Bent <badly> & wet"}),
]


def template_of(each_call, before="", between="", after="", answer="{{ m.content }}", prompt=""):
    """In `each_call`, `f` is the function and `c` the call. In `answer`, `m` is the message."""
    return (
        "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}|"
        "{% if m.tool_calls %}" + before + "{% for c in m.tool_calls %}{% set f = c.function %}"
        "{% if not loop.first %}{{ " + json.dumps(between) + " }}{% endif %}"
        + each_call + "{% endfor %}{{ " + json.dumps(after) + " }}"
        "{% elif m.role == 'assistant' %}" + answer + "{% else %}{{ m.content }}{% endif %}"
        "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant|" + prompt + "{% endif %}"
    )  # fmt: skip


def members(pattern, between=""):
    """In `pattern`, `k` is the key, `v` the value, and `text` the value with strings left bare."""
    return (
        "{% for k, v in f.arguments.items() %}{% set text = v if v is string else v | tojson %}"
        "{{ '' if loop.first else " + json.dumps(between) + " }}" + pattern + "{% endfor %}"
    )  # fmt: skip


JSON_CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
TAGS = members('<p k="{{ k }}">{{ text }}</p>')
CHANNELS = template_of(
    " to={{ f.name }}<|body|><fn {{ f.name }}>" + TAGS + "</fn>",
    before="{% if m.content %} to=user<|body|>{{ m.content }}<|more|>{% endif %}",
    between="<|more|>",
    answer=" to=user<|body|>{{ m.content }}",
)
BARE_LIST = template_of(JSON_CALL, "[", ", ", "]")
SHAPES = {
    "a list in tags": template_of(JSON_CALL, "<CALLS>[", ", ", "]</CALLS>"),
    "a blank after the opener, and ids": template_of(
        JSON_CALL[:-1] + ', "id": "{{ c.id }}"}', "<|calls|> [", ", ", "]"
    ),
    "hermes with nothing between calls": template_of(f"<tool_call>\n{JSON_CALL}\n</tool_call>"),
    "hermes with blanks at the end": template_of(
        f"<tool_call>\n{JSON_CALL}\n</tool_call>", between="\n", after="\n\n"
    ),
    "bare objects": template_of(JSON_CALL.replace('"arguments"', '"parameters"')),
    "a bare list": BARE_LIST,
    "the name as a key": template_of(
        '{"{{ f.name }}": {{ f.arguments | tojson }}}', "<|calls|>[", ", ", "]"
    ),
    "indented and numbered": template_of(
        '{"n": "{{ loop.index0 }}", "tool": "{{ f.name }}", '
        '"in": {{ f.arguments | tojson(indent=2) }}}',
        "Action:\n[\n    ",
        ",\n    ",
        "\n]",
    ),
    "an id before the name": template_of(
        "<|call|>{{ c.id }}<|name|>{{ f.name }}<|args|>{{ f.arguments | tojson }}"
    ),
    "tags of plain text": template_of('<fn name="{{ f.name }}">' + TAGS + "</fn>", between="\n"),
    "tags that name the type": template_of(
        "<|call|>{{ f.name }};"
        + members("<|key|>{{ k }}:{{ 'text' if v is string else 'json' }}<|is|>{{ text }}<|done|>")
        + "<|over|>"
    ),
    "containers as Python prints them": template_of(
        "<fn={{ f.name }}>" + members("<p={{ k }}>{{ v }}</p>") + "</fn>"
    ),
    "markup in CDATA": template_of(
        "<fn={{ f.name }}>"
        + members("<p={{ k }}>{{ '<![CDATA[' ~ text ~ ']]>' if '<' in text else text }}</p>")
        + "</fn>"
    ),
    "keyword arguments": template_of(
        "{{ f.name }}(" + members("{{ k }}={{ v | tojson }}", ", ") + ")", "[", ", ", "]"
    ),
    "channels, and the name twice": CHANNELS,
}


def own_turn(writer, message):
    results = [say("tool", "Done.", tool_call_id=c["id"]) for c in message.get("tool_calls", ())]
    text = writer.text([say("user", "Ship it."), message, *results])
    return text.partition("<|im_start|>assistant|")[2].partition("<|im_end|>")[0]


def calling(calls, content=""):
    past = [call(f"id{n}", arguments, name) for n, (name, arguments) in enumerate(calls)]
    return say("assistant", content, tool_calls=past)


def played(writer, turn, mode="auto", **options):
    family, vocabulary = writer.inputs.family, writer.vocabulary
    opener = "" if family.may_omit_opener else family.opener
    wish = turn.partition(opener) if opener else [turn]
    options = {"offered": TOOLS, "budget": 500} | options
    choice, tokens = play(vocabulary, list(wish), family, mode, **options)
    return choice, vocabulary.decode(t for t in tokens if t not in vocabulary.end_tokens)


@pytest.fixture(scope="module", params=SHAPES)
def writer(request):
    return Writer.of_template(SHAPES[request.param])


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_templates_own_calls_pass_the_masks_and_read_back(writer, count, mode):
    turn = own_turn(writer, calling(CALLS[:count]))
    choice, text = played(writer, turn, mode)
    assert (calls_of(choice), choice.text, text) == (CALLS[:count], "", turn)


def test_its_own_answer_is_prose(writer):
    choice, _ = played(writer, own_turn(writer, say("assistant", "No need.")))
    assert (choice.text, choice.calls) == ("No need.", [])


def test_a_call_that_the_budget_cuts_is_closed_in_that_syntax(writer):
    turn = own_turn(writer, calling([("ship_back", {"why": "very " * 300})]))
    choice, _ = played(writer, turn, "required", budget=150, close=True)
    ((name, arguments),) = calls_of(choice)
    assert choice.finish.closed_early and name == "ship_back"
    assert arguments["why"].startswith("very very")


def test_a_call_may_follow_an_answer_in_a_channel():
    writer = Writer.of_template(CHANNELS)
    choice, _ = played(writer, own_turn(writer, calling(CALLS[:1], "One moment.")))
    assert (choice.text, calls_of(choice)) == ("One moment.", CALLS[:1])


def test_an_id_that_the_template_adds_may_be_left_out():
    writer = Writer.of_template(SHAPES["a blank after the opener, and ids"])
    turn = '<|calls|>[{"name": "ping", "arguments": {}}]'
    choice, text = played(writer, turn)
    assert (calls_of(choice), text) == ([("ping", {})], turn)


def test_a_bare_call_is_held_to_its_schema_and_never_becomes_prose():
    choice, _ = played(Writer.of_template(BARE_LIST), '[{"name": "rm", "arguments": {}}]')
    assert choice.text == "" and choice.calls[0].name in TOOLS


def thinks(start, end):
    return "{% if m.reasoning %}" + start + "{{ m.reasoning }}" + end + "{% endif %}{{ m.content }}"


@pytest.mark.parametrize(
    ("answer", "prompt", "markers", "state"),
    [
        (thinks("<x:muse>", "</x:muse>\n\n"), "", ("<x:muse>", "</x:muse>", "\n\n"), "optional"),
        (thinks("", "\n[MY ANSWER] "), "Steps:\n", ("Steps:", "[MY ANSWER]", " "), "open"),
        ("<|a|>{{ m.reasoning }}<|b|>{{ m.content }}", "<|a|>", ("<|a|>", "<|b|>", ""), "open"),
        (
            thinks("<|muse|>", "<|over|><|next|>model").replace("{{ m.c", "<|say|>{{ m.c"),
            "",
            ("<|muse|>", "<|over|>", "<|next|>model"),
            "optional",
        ),
        (
            "{{ m.content }}{# <|START_THINKING|> <|END_THINKING|> #}",
            "",
            ("<|START_THINKING|>", "<|END_THINKING|>", ""),
            "optional",
        ),
        ("{{ m.content }}", "<think>\n", ("<think>", "</think>", "\n\n"), "open"),
    ],
)
def test_thinking_is_derived(answer, prompt, markers, state):
    writer = Writer.of_template(template_of(JSON_CALL, "<|calls|>", answer=answer, prompt=prompt))
    family, chat = writer.inputs.family, Chat([say("user", "Hi.")])
    assert family.thinking == Markers(**dict(zip(["start", "end", "gap"], markers, strict=True)))
    assert thinking_state(family, family.thinking, writer.prompt(chat).ending, chat) == state


@pytest.mark.parametrize("answer", ["{{ m.content }}", thinks("", "\n"), "Model: {{ m.content }}"])
def test_no_thinking_and_no_opening_is_made_up(answer):
    family = Writer.of_template(template_of(JSON_CALL, "<|calls|>", answer=answer)).inputs.family
    assert (family.thinking, family.answer_opener, family.opener) == (None, "", "<|calls|>")


def renderer_of(name):
    """A template that writes calls as the declared family does."""
    family = FAMILIES[name]

    def render(messages, tools, **variables):
        text = messages[0]["content"] + "<|im_start|>"
        for message in messages[1:2]:
            functions = [each["function"] for each in message.get("tool_calls", ())]
            calls = [(each["name"], each["arguments"]) for each in functions]
            calls = calls[:1] if name in ("llama3", "harmony") else calls
            text += family.prose_closer + family.written(calls) if calls else message["content"]
            text += "<|im_end|>"
        return text

    return render


@pytest.mark.parametrize("name", [*NATIVE, "hermes", "llama3", "mistral"])
def test_no_declared_family_is_taken_for_another(name):
    found = detect_family(ModelSettings(model="m"), "", renderer_of(name), marked_vocabulary())
    assert found == FAMILIES[name]


@pytest.mark.parametrize(
    ("described", "name"),
    [
        ('<tool_call>{"name": ..., "arguments": ...}</tool_call>', "hermes"),
        ("<tool_call>name\n<arg_key>k</arg_key>\n<arg_value>v</arg_value>", "glm45"),
        ("List of tools: [", "lfm2"),
    ],
)
def test_a_template_that_writes_no_calls_may_describe_them(described, name):
    template = described + "{% for m in messages %}{{ m.content }}{% endfor %}"
    assert Writer.of_template(template).inputs.family.form == FAMILIES[name].form


@pytest.mark.parametrize(
    "each_call",
    [
        "<tool_call>{{ f.name }} " + members("{{ k }}={{ text }}", " ") + "</tool_call>",
        "<fn={{ f.name }}>" + members("<p={{ k }}>{{ text | e }}</p>") + "</fn>",
        "[{{ f.name }}(" + members('{{ k }}="{{ text }}"', ", ") + ")]",
    ],
    ids=["no end to a string", "escapes that we cannot undo", "quotes around numbers"],
)
def test_a_syntax_that_would_change_values_is_not_guessed_at(each_call, caplog):
    logger = logging.getLogger("ray.serve")
    logger.addHandler(caplog.handler)
    try:
        found = Writer.of_template(template_of(each_call)).inputs.family
        assert found == FAMILIES["generic"] and "glm47" in caplog.text
        caplog.clear()
        chosen = Writer.of_template(template_of(each_call), tool_syntax="glm47").inputs.family
        assert chosen == FAMILIES["glm47"] and not caplog.text
    finally:
        logger.removeHandler(caplog.handler)
