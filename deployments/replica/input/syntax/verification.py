"""Checks that a template's own calls pass a family's real masks, and read back unchanged."""

import json
from typing import Any

from deployments.protocol.requests import Chat
from deployments.replica.family import Family
from deployments.replica.input.output_structures import answer_structure
from deployments.replica.input.syntax.samples import (
    FIRST_KEY,
    FIRST_TOOL,
    FIRST_VALUE,
    SECOND_TOOL,
    SECOND_VALUE,
    Call,
    Samples,
    without_thinking,
)
from processors.compile import calls_grammar
from processors.errors import MatchError, SchemaError
from processors.notation.calls import written_as
from processors.notation.matcher import constraint_for
from processors.reply.matcher import ReplyMatcher
from processors.reply.tokens import Piece
from processors.schema.grammar import Grammar
from processors.schema.source.client_schema import ClientSchema
from processors.tokens.vocabulary import Vocabulary

# The keys are in alphabetical order, because some templates sort them.
_ARGUMENTS = {
    FIRST_KEY: f"{FIRST_VALUE}, <b> & é",
    "zkey_b": -2.5,
    "zkey_c": True,
    "zkey_d": {"zkey_e": [1, 2], "zkey_f": "007"},
}
PARALLEL_CALLS: list[Call] = [(FIRST_TOOL, _ARGUMENTS), (SECOND_TOOL, {FIRST_KEY: SECOND_VALUE})]
_GRAMMAR_KEY = "calls"


def reads_own_calls(
    family: Family, samples: Samples, vocabulary: Vocabulary, calls: list[Call]
) -> bool:
    """Whether the family reads a turn of one or two calls, as the template writes it."""
    turn = without_thinking(samples.calls(calls, call_id=family.call_id), family.thinking)
    if not (family.may_omit_opener or family.opener in turn):
        return False
    try:
        return _read_calls(family, _grammar_of(calls), vocabulary, turn) == calls
    except (MatchError, SchemaError):
        return False


def _read_calls(family: Family, grammar: Grammar, vocabulary: Vocabulary, turn: str) -> list[Call]:
    """Plays the turn as a model would. Raises MatchError if the masks stand in its way."""
    constraint = constraint_for(written_as(grammar, family.form), vocabulary)
    chat = Chat([], tools=[{}], tool_choice="auto")
    structure = answer_structure(chat, family, None, _GRAMMAR_KEY)
    matcher = ReplyMatcher(structure, {_GRAMMAR_KEY: constraint}, vocabulary)
    end_token, rest = min(vocabulary.end_tokens), turn.encode()
    pieces: list[Piece] = []
    while (token := _next_token(matcher, vocabulary, rest)) is not None:
        pieces += matcher.advance(token)
        rest = rest.removeprefix(vocabulary.text(token))
    # A control token may be left over, which hands the conversation to the tools.
    if rest and not vocabulary.control_names.match(rest.decode(errors="ignore")):
        raise MatchError("the masks refuse a part of the turn")
    if not (matcher.may_stop or matcher.mask().allows(end_token)):
        raise MatchError("the turn cannot end here")
    if matcher.document:
        pieces.append(("calls", matcher.document.held))
    if any(text.strip() for label, text in pieces if label == "text"):
        raise MatchError("a part of the calls was read as prose")
    return _decoded(b"".join(text for label, text in pieces if label == "calls").decode())


def _next_token(matcher: ReplyMatcher, vocabulary: Vocabulary, text: bytes) -> int | None:
    """Returns the longest token that starts the text and that the masks allow, if there is one."""
    control = vocabulary.control_names.match(text.decode(errors="ignore"))
    candidates = vocabulary.encode(control[0]) if control else vocabulary.prefixes(text)[::-1]
    return next(filter(matcher.mask().allows, candidates), None)


def _decoded(text: str) -> list[Call]:
    """Returns the name and arguments of each call. The text is an array of calls, or a series."""
    calls, decoder = [], json.JSONDecoder()
    while text := text.strip():
        try:
            value, end = decoder.raw_decode(text)
        except ValueError:
            raise MatchError("the calls were cut short") from None
        calls += value if isinstance(value, list) else [value]
        text = text[end:]
    return [tuple(call.values()) for call in calls]


def _grammar_of(calls: list[Call]) -> Grammar:
    tools = [ClientSchema(json.dumps(_schema_of(arguments)), name) for name, arguments in calls]
    return calls_grammar(tools, "spaced", extra_keys=False, is_parallel=True)


def _schema_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: _schema_of(member) for key, member in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0])}
    return {"type": {str: "string", bool: "boolean"}.get(type(value), "number")}
