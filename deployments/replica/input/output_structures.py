"""Writes the structure of a reply: thinking, then prose, a document or calls."""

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

ANSWER_ROOM = 1024  # tokens beyond the shortest answer that thinking leaves, or half of the rest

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


class _Draft:
    def __init__(self, structure: OutputStructure | None = None) -> None:
        self.segments = list(structure.segments) if structure else []

    def add(self, segment: Segment) -> int:
        self.segments.append(segment)
        return len(self.segments) - 1

    def fixed(self, text: str, following: tuple[int, ...]) -> tuple[int, ...]:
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
    """`shortest` gives the smallest budget of a structure."""
    if chat is None:
        return document_structure(document_key) if document_key else PROSE
    opens_turn, markers = (
        chat.add_generation_prompt and not chat.continue_final_message,
        family.thinking,
    )
    if not opens_turn:  # the prompt ends inside the answer
        return answer_structure(chat, family._replace(answer_opener=""), document_key, calls_key)
    answer = answer_structure(chat, family, document_key, calls_key)
    if markers is None:
        return answer
    if (state := thinking_state(family, markers, prompt_ending, chat)) != "off":
        return with_thinking(answer, markers, state, budget, chat.thinking_budget, shortest)
    if family.writes_gap and prompt_ending.endswith(markers.end):
        draft = _Draft(answer)
        return draft.structure(_after_thinking(draft, answer, markers))
    return answer


def answer_structure(
    chat: Chat, family: Family, document_key: str | None, calls_key: str | None
) -> OutputStructure:
    draft = _Draft()
    calls = (_add_calls(draft, family, calls_key, chat.parallel_calls),) if calls_key else ()
    is_unmarked = family.may_omit_opener or not family.opener
    must_choose = bool(document_key) or chat.tool_choice == "required"  # with its first token
    first: tuple[int, ...] = calls if is_unmarked else ()
    if calls and must_choose and not is_unmarked:
        opening = family.prose_closer + family.lead + family.opener + family.gap
        first = draft.fixed(opening, calls)
    if calls and chat.tool_choice == "required":
        return draft.structure(first)
    if document_key:
        answer = draft.add(Segment("document", "document", document_key, (END,)))
    else:
        answer = _add_prose(draft, family, calls, has_tools=bool(chat.tools))
    return draft.structure((*first, *draft.fixed(family.answer_opener, (answer,))))


def _add_calls(draft: _Draft, family: Family, key: str, is_parallel: bool) -> int:
    call = draft.add(Segment("document", "calls", key, ()))
    following: tuple[int, ...] = (END,)
    if family.separator and is_parallel:
        following += draft.fixed(family.separator + family.opener + family.gap, (call,))
    draft.segments[call] = draft.segments[call]._replace(next=draft.fixed(family.closer, following))
    return call


def _add_prose(draft: _Draft, family: Family, calls: tuple[int, ...], has_tools: bool) -> int:
    """If there are tools but no `calls`, the opener is banned."""
    if family.prose_closer:
        following = draft.fixed(family.no_calls, (END,))
        following += draft.fixed(family.opener + family.gap, calls) if calls else ()
        return draft.add(Segment("free", "text", family.prose_closer, following, may_end=True))
    following = draft.fixed(family.gap, calls) if calls and family.opener else ()
    marker, shuns_brace = family.opener * has_tools, family.may_omit_opener and has_tools
    return draft.add(Segment("free", "text", marker, following, True, shuns_brace=shuns_brace))


def _after_thinking(draft: _Draft, answer: OutputStructure, markers: Markers) -> tuple[int, ...]:
    """Prose may open with any blanks, for they are not shown."""
    is_prose = all(answer.segments[index].kind == "free" for index in answer.first)
    is_blank = not markers.gap.strip()
    return answer.first if is_prose and is_blank else draft.fixed(markers.gap, answer.first)


def with_thinking(
    answer: OutputStructure,
    markers: Markers,
    state: Thinking,
    budget: int,
    asked: int | None,
    shortest: Callable[[OutputStructure], int],
) -> OutputStructure:
    """Thinking is cut at the `asked` number of tokens, or in time to leave room for the answer."""
    draft = _Draft(answer)
    following = _after_thinking(draft, answer, markers)
    thought = draft.add(Segment("free", "reasoning", markers.end, following))
    first = (thought,) if state == "open" else draft.fixed(markers.start, (thought,))
    spare = budget - shortest(draft.structure(first))
    if spare < 0 and state == "optional":
        return answer
    limit = max(0, spare - min(spare // 2, ANSWER_ROOM))
    draft.segments[thought] = draft.segments[thought]._replace(
        limit=limit if asked is None else min(asked, limit)
    )
    if state == "open":
        return draft.structure(first)
    # A model may say with the end alone that it will not think, unless that ends its message.
    declined = () if markers.gap.strip() else draft.fixed(markers.end, following)
    return draft.structure((*first, *declined, *answer.first))


def scored(
    structure: OutputStructure, shows_logprobs: bool, scores_values: bool
) -> OutputStructure:
    """A client sees the log probabilities of text and documents, so calls jump all the same."""
    in_documents: Scored = "in_values" if scores_values else "none"
    labels: dict[Label, Scored] = {"document": in_documents, "calls": in_documents}
    return structure.scoring(
        labels | {"document": "all", "text": "all"} if shows_logprobs else labels
    )
