"""Whether a 200 keeps the promise. It shares no code with the server's own check."""

import re

from tests.cluster.traffic.questions import Language
from tests.driving import is_valid, strict_loads


def judge(question, answers, earlier_text=""):
    """Raises AssertionError. Returns the features that the answers show."""
    assert len(answers) == question.n, "the number of choices is wrong"
    shown = set()
    for answer in answers:
        assert answer.was_cut is not None, "a choice never finished"
        assert question.thinking or not answer.thoughts, "it thought unasked"
        assert all(each <= 0 for each in answer.logprobs), "a log probability is above 0"
        if answer.report.get("closed_early"):
            assert question.options["on_length"] == "close", "it was closed unasked"
        if answer.was_cut and question.options["on_length"] == "partial":
            shown.add("partial")
            continue
        _judge_choice_of_calls(question, answer)
        for prefix, constraint, text in _constrained(question, answer):
            shown |= _judge_text(question, constraint, text, earlier_text + "\0" + question.text)
            if question.options["confidence"]:
                _judge_ratings(answer.report["fields"], prefix, constraint, text)
                shown.add("confidence")
        if not (question.has_format or answer.calls):
            assert not (question.stop and question.stop in answer.text), "it passed its stop"
            shown.add("stops" if question.stop and not answer.was_cut else "prose")
        if question.logprobs and answer.text:
            assert answer.logprobs, "log probabilities are missing"
        shown |= _features(question, answer)
    return shown


def _judge_choice_of_calls(question, answer):
    names = [call.name for call in answer.calls]
    assert set(names) <= question.tools.keys(), "it called a tool that was not offered"
    assert question.parallel or len(names) <= 1, "it made parallel calls"
    match question.tool_choice:
        case "none":
            assert not names, "it called under `none`"
        case "required":
            assert names, "it made no call"
        case name if name != "auto":
            assert names == [name], "it did not call the named tool once"


def _constrained(question, answer):
    """Each text that has a constraint, with the start of its pointers."""
    for index, call in enumerate(answer.calls):
        yield f"{index}#", question.tools[call.name], call.arguments
    if question.has_format and (answer.text or not answer.calls):
        yield "", question.language or question.schema or {"type": "object"}, answer.text


def _judge_text(question, constraint, text, sent):
    if isinstance(constraint, Language):
        assert re.fullmatch(constraint.judge, text), f"{text!r} is not in its language"
        return set()
    assert is_valid(constraint, text), f"{text!r} breaks its schema"
    document, properties = strict_loads(text), constraint.get("properties", {})
    order = question.options.get("key_order", "auto")
    ordered = {"auto": constraint.get("required", []), "schema": list(properties), "any": []}[order]
    assert [key for key in document if key in ordered] == [
        key for key in ordered if key in document
    ], f"{text!r} has its keys out of order"
    pieces = [document[k] for k, each in properties.items() if "x-verbatim" in each and document[k]]
    assert all(piece in sent for piece in pieces), f"{text!r} is not verbatim"
    return ({f"key order {order}"} if properties else set()) | ({"x-verbatim"} if pieces else set())


def _scalars(value, pointer):
    if not isinstance(value, dict | list):
        yield pointer
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _scalars(member, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")


def _judge_ratings(ratings, prefix, constraint, text):
    assert all(0 <= each["probability"] <= 1 for each in ratings.values()), "not a probability"
    if not isinstance(constraint, Language):
        properties = constraint.get("properties", {})
        constants = {f"{prefix}/{key}" for key, each in properties.items() if "const" in each}
        chosen = set(_scalars(strict_loads(text), prefix)) - constants
        assert chosen <= ratings.keys(), "a value is not rated"
        assert not constants & ratings.keys(), "a constant is rated"


def _features(question, answer):
    is_custom = any(isinstance(question.tools[call.name], Language) for call in answer.calls)
    shown = {
        "schemas": question.schema and answer.text,
        "JSON mode": question.json_mode,
        "grammars": question.language,
        "tools": answer.calls,
        "tools by the model's choice": answer.calls and question.tool_choice == "auto",
        "custom tools": is_custom,
        "streams": question.stream,
        "n": question.n > 1,
        "logprobs": answer.logprobs,
        "thinking": answer.thoughts,
        "images": question.image,
        "closing": answer.report.get("closed_early"),
        "jumps": answer.report.get("forced_tokens"),
    }
    return {name for name, holds in shown.items() if holds}
