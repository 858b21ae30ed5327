"""Writes the script of a reply: thinking, then prose, a document or calls."""

from collections.abc import Callable
from typing import Literal

from deployments.config import Markers
from deployments.protocol.requests import Chat
from deployments.replica.families import Family
from processors.reply.script import END, Label, Phase, Scored, Script

ANSWER_ROOM = 1024  # tokens beyond the shortest answer that thinking leaves, or half of the rest

Thinking = Literal["off", "open", "optional"]


def thinking_state(markers: Markers | None, prompt_ending: str, chat: Chat) -> Thinking:
    if markers is None:
        return "off"
    ending = prompt_ending.rstrip()
    if ending.endswith(markers.start.rstrip()):
        return "open"
    is_off = (
        ending.endswith(markers.end.rstrip())
        or chat.template_arguments.get("enable_thinking") is False
    )
    return "off" if is_off else "optional"


class _Draft:
    def __init__(self, script: Script | None = None) -> None:
        self.phases = list(script.phases) if script else []

    def add(self, phase: Phase) -> int:
        self.phases.append(phase)
        return len(self.phases) - 1

    def fixed(self, text: str, following: tuple[int, ...]) -> tuple[int, ...]:
        return (self.add(Phase("fixed", "marker", text, following)),) if text else following

    def script(self, first: tuple[int, ...]) -> Script:
        return Script(tuple(self.phases), first)


def reply_script(
    chat: Chat | None,
    family: Family,
    prompt_ending: str,
    document_key: str | None,
    calls_key: str | None,
    budget: int,
    shortest: Callable[[Script], int],
) -> Script:
    """`shortest` gives the smallest budget of a script."""
    answer, markers = answer_script(chat, family, document_key, calls_key), family.thinking
    if not (chat and markers) or (state := thinking_state(markers, prompt_ending, chat)) == "off":
        return answer
    return with_thinking(answer, markers, state, budget, chat.thinking_budget, shortest)


def answer_script(
    chat: Chat | None, family: Family, document_key: str | None, calls_key: str | None
) -> Script:
    draft = _Draft()
    first: tuple[int, ...] = ()
    after_opener: tuple[int, ...] = ()
    if chat and calls_key:
        call = draft.add(Phase("document", "calls", calls_key, ()))
        opening = family.opener + family.gap
        more = (
            draft.fixed(family.separator + opening, (call,))
            if family.separator and chat.parallel_calls
            else ()
        )
        draft.phases[call] = draft.phases[call]._replace(
            next=draft.fixed(family.closer, (END, *more))
        )
        if document_key or chat.tool_choice == "required":
            first = (call,) if family.may_omit_opener else draft.fixed(opening, (call,))
        else:
            first = (call,) if family.may_omit_opener else ()
            after_opener = draft.fixed(family.gap, (call,))
        if chat.tool_choice == "required":
            return draft.script(first)
    if document_key:
        return draft.script(
            (*first, draft.add(Phase("document", "document", document_key, (END,))))
        )
    has_tools = bool(chat and chat.tools)
    marker, shuns_brace = family.opener * has_tools, family.may_omit_opener and has_tools
    prose = Phase("free", "text", marker, after_opener, may_end=True, shuns_brace=shuns_brace)
    return draft.script((*first, draft.add(prose)))


def with_thinking(
    answer: Script,
    markers: Markers,
    state: Thinking,
    budget: int,
    asked: int | None,
    shortest: Callable[[Script], int],
) -> Script:
    """Thinking is cut at the `asked` number of tokens, or in time to leave room for the answer."""
    draft = _Draft(answer)
    is_prose = all(answer.phases[index].kind == "free" for index in answer.first)
    following = answer.first if is_prose else draft.fixed(markers.gap, answer.first)
    thought = draft.add(Phase("free", "reasoning", markers.end, following))
    first = (thought,) if state == "open" else draft.fixed(markers.start, (thought,))
    spare = budget - shortest(draft.script(first))
    if spare < 0 and state == "optional":
        return answer
    limit = max(0, spare - min(spare // 2, ANSWER_ROOM))
    draft.phases[thought] = draft.phases[thought]._replace(
        limit=limit if asked is None else min(asked, limit)
    )
    return draft.script(first if state == "open" else (*first, *answer.first))


def scored(script: Script, shows_logprobs: bool, needs_odds: bool) -> Script:
    """A client sees the log probabilities of text and documents, so calls jump all the same."""
    in_documents: Scored = "in_values" if needs_odds else "none"
    labels: dict[Label, Scored] = {"document": in_documents, "calls": in_documents}
    return script.scoring(labels | {"document": "all", "text": "all"} if shows_logprobs else labels)
