"""Derives a `Family` from the calls that a template writes.

One call is a *head*, the tool's name, its arguments and a *tail*. With two calls, the first one's
tail is replaced by the way to the second name. What those two share ends every call:

    one call    <calls>[{"name": "  NAME  ", "args":   {...}   }]</calls>
    two calls   <calls>[{"name": "  NAME  ", "args":   {...}   }, {"name": "  NAME ...

So `}` ends a call, `, {"name": "` goes between two, and `]</calls>` follows the last.
"""

import re

from deployments.config import Markers
from deployments.replica.family import Family, nine_characters
from deployments.replica.input.syntax.arguments import derive_arguments
from deployments.replica.input.syntax.samples import (
    ANSWER,
    FIRST_TOOL,
    FIRST_VALUE,
    SECOND_TOOL,
    SIMPLE_CALL,
    SIMPLE_CALLS,
    Samples,
    without_thinking,
)
from deployments.replica.input.syntax.wildcards import PAD, with_optional_start, with_wildcards
from processors.notation.styles import Notation, Wrap

# A template adds the client's id to a past call. Its model may write one, or none.
_ID_MEMBER = re.compile(r',[^"]*"\w*id": ?"«call_id»"')


def derive_family(samples: Samples, thinking: Markers | None) -> Family:
    """Raises ValueError if it cannot. The result is a guess until it has been verified."""
    call = without_thinking(samples.calls([SIMPLE_CALL]), thinking)
    head = call[: call.index(FIRST_TOOL)]
    notation = _derive_notation(samples, tail=call.partition(FIRST_VALUE)[2])
    takes_any_id = FIRST_VALUE in samples.calls([SIMPLE_CALL], call_id=lambda *_: "call_1")
    family = Family("", notation, call_id=None if takes_any_id else nine_characters)

    before_answer, _, after_answer = without_thinking(samples.answer(), thinking).partition(ANSWER)
    # Plain text before an answer is a label that the template adds, unless nothing else would tell
    # an answer from a call.
    if samples.atomizer.has_control_token(before_answer) or (before_answer and not head.strip()):
        prose_closer = samples.atomizer.leading_tag(after_answer)
        family = family._replace(
            answer_opener=before_answer,
            prose_closer=prose_closer,
            opener=_from_prose_to_call(samples, thinking, head).removeprefix(prose_closer),
            may_omit_opener=True,
        )
    else:
        family = family._replace(opener=_opener(samples, head.lstrip()))
        head = head.lstrip().removeprefix(family.opener)
    # Some tokenizers put a blank after a control token, and templates differ in whether they do.
    before = (
        with_optional_start(head) if family.opener and head[:2] == " [" else with_wildcards(head)
    )
    return family._replace(form=notation._replace(calls=notation.calls._replace(before=before)))


def _derive_notation(samples: Samples, tail: str) -> Notation:
    """Derives everything from the first tool's name on."""
    arguments = derive_arguments(samples)
    tail = tail.removeprefix(arguments.after_last_value)
    call_end, between = tail.rstrip(), None
    if samples.writes_parallel_calls():
        to_next = samples.calls(SIMPLE_CALLS).partition(FIRST_VALUE)[2].partition(SECOND_TOOL)[0]
        to_next = to_next.removeprefix(arguments.after_last_value)
        call_end = samples.atomizer.common_prefix(tail, to_next).rstrip()
        between = with_optional_start(to_next.removeprefix(call_end))
    notation = Notation(
        names=(Wrap(after=with_wildcards(arguments.after_name)),),
        arguments=arguments.style,
        nested=arguments.nested,
        between=between,
        calls=Wrap(after=with_optional_start(tail.removeprefix(call_end))),
        sorts_keys=arguments.sorts_keys,
    )
    if arguments.style.braces != Wrap():
        with_id = with_wildcards(call_end)
        without_id = _ID_MEMBER.sub("", with_id)
        others = (with_id,) if with_id != without_id else ()
        return notation._replace(call_end=without_id, other_call_ends=others)
    # Arguments that have no braces of their own are closed by the call's end. A call without
    # arguments may have other whitespace before that.
    empty = samples.calls([(FIRST_TOOL, {})]).partition(FIRST_TOOL + arguments.after_name)[2]
    is_regular = empty.startswith(call_end) or not empty.lstrip().startswith(call_end.lstrip())
    closing = with_wildcards(call_end) if is_regular else PAD + with_wildcards(call_end.lstrip())
    return notation._replace(arguments=arguments.style._replace(braces=Wrap(after=closing)))


def _opener(samples: Samples, head: str) -> str:
    """Returns the start of the head that ends prose, or "" if calls are bare JSON or Python."""
    if tag := samples.atomizer.leading_tag(head):
        return tag
    if head.startswith(("{", "[")):
        return ""
    if words := re.split(r"[{\[]", head)[0].rstrip():
        return words
    raise ValueError("nothing tells a call from prose")


def _from_prose_to_call(samples: Samples, thinking: Markers | None, head: str) -> str:
    """Returns what leads from an answer's text to a call's head, in a turn that has both."""
    turn = without_thinking(samples.calls([SIMPLE_CALL], content=ANSWER), thinking)
    link = turn.partition(FIRST_TOOL)[0].partition(ANSWER)[2].removesuffix(head)
    is_shown_as_thinking = thinking and turn.lstrip().startswith(thinking.start.strip())
    if link and not is_shown_as_thinking:
        return link
    # If thinking is a message of its own, so is an answer, and a call follows both in the same way.
    return thinking.end + thinking.gap if thinking and thinking.gap.strip() else ""
