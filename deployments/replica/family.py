"""`Family`: how a model writes tool calls and marks its thinking.

Each file in `families/` declares one. `input/syntax/` derives one from any other chat template.
"""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

from deployments.config import Markers
from processors.notation.calls import JsonCalls, in_notation
from processors.notation.styles import Notation


class Family(NamedTuple):
    """Calls are `opener + gap + document + closer`, and `form` describes the document."""

    opener: str  # the marker that ends prose. It is empty if calls never follow prose.
    form: JsonCalls | Notation
    gap: str = ""
    closer: str = ""
    separator: str | None = None  # goes between documents, if each holds one call of several
    lead: str = ""  # goes before the opener, when the reply starts with a call
    may_omit_opener: bool = False  # True if a reply may start with the document itself

    answer_opener: str = ""  # goes before prose, or before a response format's document
    prose_closer: str = ""  # goes after prose, whether or not calls follow
    no_calls: str = ""  # goes after `prose_closer`, if no calls follow

    thinking: Markers | None = None  # If it is None, they are derived from the template.
    may_open_thinking: bool = True  # False if the model thinks only where the prompt opens that
    writes_gap: bool = False  # True if a prompt that turns thinking off ends before the gap

    # Makes an id for a template that insists on its own kind. It is given the client's id, the
    # tool's name, and the number of calls before this one in the conversation.
    call_id: Callable[[str, str, int], str] | None = None
    # A template that writes no calls is taken for this family's if its source has all of these.
    template_markers: tuple[str, ...] = ()
    has_template: bool = True  # If it is False, we write tools and past calls into the messages.

    @property
    def bare_call_start(self) -> str:
        """The bracket that starts a call with no marker before it. Prose may not start with it."""
        if self.answer_opener or (self.opener and not self.may_omit_opener):
            return ""
        if isinstance(self.form, JsonCalls):
            return "[" if self.form.in_list else "{"
        first = self.form.calls.before[:1]
        return first if first in "[{" else ""

    def written(self, calls: list[tuple[str, str]]) -> str:
        """Writes calls as the model would. Each is a name and the JSON of its arguments."""
        form = self.form
        if isinstance(form, Notation):
            groups = [[call] for call in calls] if form.between is None else [calls]
            documents = [in_notation(form, group) for group in groups]
        else:
            documents = [
                f'{{"name": {json.dumps(name)}, "{form.arguments_key}": {text}}}'
                for name, text in calls
            ]
            documents = [f"[{', '.join(documents)}]"] if form.in_list else documents
            documents = [text + form.tail for text in documents]
        opener = "" if self.may_omit_opener else self.opener + self.gap
        return (self.separator or "\n").join(opener + text + self.closer for text in documents)


def nine_characters(given: str, name: str, number: int) -> str:
    """A `call_id` for Mistral's templates."""
    return hashlib.sha256(given.encode()).hexdigest()[:9]
