"""Builds a reply's `OutputStructure` for a family: thinking, then prose, a document or calls."""

from collections.abc import Callable
from typing import Literal

from deployments.config import Markers
from deployments.protocol.requests import Chat
from deployments.replica.family import Family
from processors.reply.structure import (
    END,
    PROSE,
    Label,
    OutputStructure,
    Scored,
    Segment,
    document_structure,
)

# Thinking leaves the answer its shortest form and this much more, or half of what is spare.
ANSWER_ROOM_TOKENS = 1024

Thinking = Literal["off", "open", "optional"]


def thinking_state(family: Family, markers: Markers, prompt_ending: str, chat: Chat) -> Thinking:
    ending = prompt_ending.rstrip()
    if ending.endswith(markers.start.strip()):
        return "open"
    is_off = (
        ending.endswith(markers.end.strip())
        or chat.template_arguments.get("enable_thinking") is False
        or not family.may_open_thinking
    )
    return "off" if is_off else "optional"


class _StructureBuilder:
    def __init__(self, structure: OutputStructure | None = None) -> None:
        self.segments = list(structure.segments) if structure else []

    def add(self, segment: Segment) -> int:
        self.segments.append(segment)
        return len(self.segments) - 1

    def fixed(self, text: str, following: tuple[int, ...]) -> tuple[int, ...]:
        """Puts fixed text before the `following` segments. Returns the new first segments."""
        return (self.add(Segment("fixed", "marker", text, following)),) if text else following

    def structure(self, first: tuple[int, ...]) -> OutputStructure:
        return OutputStructure(tuple(self.segments), first)


def reply_structure(
    chat: Chat | None,
    family: Family,
    prompt_ending: str,
    document_key: str | None,
    calls_key: str | None,
    budget: int,
    shortest: Callable[[OutputStructure], int],
) -> OutputStructure:
    """`shortest` returns the fewest tokens in which a structure can be completed."""
    if chat is None:
        return document_structure(document_key) if document_key else PROSE
    opens_turn, markers = (
        chat.add_generation_prompt and not chat.continue_final_message,
        family.thinking,
    )
    if not opens_turn:  # The prompt ends inside the answer.
        return answer_structure(chat, family._replace(answer_opener=""), document_key, calls_key)
    answer = answer_structure(chat, family, document_key, calls_key)
    if markers is None:
        return answer
    if (state := thinking_state(family, markers, prompt_ending, chat)) != "off":
        return with_thinking(answer, markers, state, budget, chat.thinking_budget, shortest)
    if family.writes_gap and prompt_ending.endswith(markers.end):
        builder = _StructureBuilder(answer)
        return builder.structure(_after_thinking(builder, answer, markers))
    return answer


def answer_structure(
    chat: Chat, family: Family, document_key: str | None, calls_key: str | None
) -> OutputStructure:
    builder = _StructureBuilder()
    calls = (_add_calls(builder, family, calls_key, chat.parallel_calls),) if calls_key else ()
    is_unmarked = family.may_omit_opener or not family.opener
    # With no prose before them, the reply's first token decides whether there are calls.
    must_choose = bool(document_key) or chat.tool_choice == "required"
    first: tuple[int, ...] = calls if is_unmarked else ()
    if calls and must_choose and not is_unmarked:
        opening = family.prose_closer + family.lead + family.opener + family.gap
        first = builder.fixed(opening, calls)
    if calls and chat.tool_choice == "required":
        return builder.structure(first)
    if document_key:
        answer = builder.add(Segment("document", "document", document_key, (END,)))
    else:
        answer = _add_prose(builder, family, calls, has_tools=bool(chat.tools))
    return builder.structure((*first, *builder.fixed(family.answer_opener, (answer,))))


def _add_calls(builder: _StructureBuilder, family: Family, key: str, is_parallel: bool) -> int:
    call = builder.add(Segment("document", "calls", key, ()))
    following: tuple[int, ...] = (END,)
    if family.separator and is_parallel:
        following += builder.fixed(family.separator + family.opener + family.gap, (call,))
    builder.segments[call] = builder.segments[call]._replace(
        next=builder.fixed(family.closer, following)
    )
    return call


def _add_prose(
    builder: _StructureBuilder, family: Family, calls: tuple[int, ...], has_tools: bool
) -> int:
    """Adds the segment of prose. If there are tools but no `calls`, it bans the calls' opener."""
    if family.prose_closer:
        following = builder.fixed(family.no_calls, (END,))
        following += builder.fixed(family.opener + family.gap, calls) if calls else ()
        return builder.add(Segment("free", "text", family.prose_closer, following, may_end=True))
    following = builder.fixed(family.gap, calls) if calls and family.opener else ()
    marker = family.opener if has_tools else ""
    banned_start = family.bare_call_start.encode() if has_tools else b""
    return builder.add(
        Segment("free", "text", marker, following, may_end=True, banned_start=banned_start)
    )


def _after_thinking(
    builder: _StructureBuilder, answer: OutputStructure, markers: Markers
) -> tuple[int, ...]:
    """Returns the segments after thinking. A gap of whitespace is not forced before prose."""
    is_prose = all(answer.segments[index].kind == "free" for index in answer.first)
    is_blank = not markers.gap.strip()
    return answer.first if is_prose and is_blank else builder.fixed(markers.gap, answer.first)


def with_thinking(
    answer: OutputStructure,
    markers: Markers,
    state: Thinking,
    budget: int,
    thinking_budget: int | None,
    shortest: Callable[[OutputStructure], int],
) -> OutputStructure:
    """Puts thinking before the answer. It ends at its budget, or in time for the answer."""
    builder = _StructureBuilder(answer)
    following = _after_thinking(builder, answer, markers)
    thought = builder.add(Segment("free", "reasoning", markers.end, following))
    first = (thought,) if state == "open" else builder.fixed(markers.start, (thought,))
    spare = budget - shortest(builder.structure(first))
    if spare < 0 and state == "optional":
        return answer
    limit = max(0, spare - min(spare // 2, ANSWER_ROOM_TOKENS))
    builder.segments[thought] = builder.segments[thought]._replace(
        limit=limit if thinking_budget is None else min(thinking_budget, limit)
    )
    if state == "open":
        return builder.structure(first)
    # A model may decline to think by writing only the end marker, unless that ends a message.
    declined = () if markers.gap.strip() else builder.fixed(markers.end, following)
    return builder.structure((*first, *declined, *answer.first))


def scored(
    structure: OutputStructure, shows_logprobs: bool, scores_values: bool
) -> OutputStructure:
    """Marks the segments whose forced tokens need logprobs. A client sees none for calls."""
    in_documents: Scored = "in_values" if scores_values else "none"
    labels: dict[Label, Scored] = {"document": in_documents, "calls": in_documents}
    return structure.scoring(
        labels | {"document": "all", "text": "all"} if shows_logprobs else labels
    )
