"""What a file in `families` declares: how a model family writes calls and marks its thinking."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

from deployments.config import Markers
from processors.notation.calls import JsonCalls, in_notation
from processors.notation.styles import Notation


class Family(NamedTuple):
    """Calls are `opener + gap + document + closer`, and `form` describes the document."""

    opener: str  # it ends prose. Empty if calls never follow prose
    form: JsonCalls | Notation
    gap: str = ""
    closer: str = ""
    separator: str | None = None  # between documents, if each holds one call of several
    lead: str = ""  # before the opener, when the reply starts with a call
    may_omit_opener: bool = False

    answer_opener: str = ""  # before prose or a response format's document
    prose_closer: str = ""  # after prose, whether or not calls follow
    no_calls: str = ""  # after that, if none do

    thinking: Markers | None = None  # None: the usual markers, if the template has them
    may_open_thinking: bool = True  # or it thinks only if the prompt has opened that
    writes_gap: bool = False  # after a prompt that turns thinking off, which ends before the gap

    # For a template that insists on ids of its own kind. It is given the client's id, the tool's
    # name, and the number of calls before this one in the conversation.
    call_id: Callable[[str, str, int], str] | None = None
    signs: tuple[str, ...] = ()  # of a template that lists tools, but writes no calls itself
    has_template: bool = True  # or we write the tools and the earlier calls into the messages

    def written(self, calls: list[tuple[str, str]]) -> str:
        """As the model would write these calls, each a name and the JSON of its arguments."""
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
