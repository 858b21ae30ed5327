"""`whitespace: auto`. The client gets `json.dumps`'s style, whichever the model writes.

Layout sways values: a model that would write `"age": 40` on a line of its own may write `"40"` when
it is held to one line. Under a schema, fixed whitespace is worth that, for it joins the jumps. JSON
mode has no jumps, so there the model keeps its own layout, and the reply is spaced afterwards.
"""

from collections import defaultdict

from deployments.protocol.events import Event, Text
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import ValidatedRequest
from processors.schema.layout import Whitespace
from processors.tokens.quotes import StringTracker

_SPACED = {",": ", ", ":": ": "} | dict.fromkeys(" \t\r\n", "")  # outside strings


def is_respaced(task: ValidatedRequest, options: JsonOptions) -> bool:
    is_json_mode = task.format is not None and task.format.kind == "object"
    generation = task.generation
    # Tokens that the client sees must add up to the text.
    shows_tokens = generation.sampling.logprobs is not None or generation.return_token_ids
    keeps_text = shows_tokens or bool(generation.prefill)
    return options.whitespace == "auto" and is_json_mode and not keeps_text


def masked_whitespace(options: JsonOptions) -> Whitespace:
    """For all that is not respaced."""
    return "spaced" if options.whitespace == "auto" else options.whitespace


class Respacer:
    """For one reply, whose choices may arrive in pieces of any size."""

    def __init__(self) -> None:
        self._strings = defaultdict[int, StringTracker](StringTracker)  # by choice

    def respace(self, events: list[Event]) -> list[Event]:
        respaced: list[Event] = []
        for event in events:
            if not isinstance(event, Text):
                respaced.append(event)
            elif text := _spaced(event.text, self._strings[event.choice]):
                respaced.append(event._replace(text=text))
        return respaced


def _spaced(text: str, strings: StringTracker) -> str:
    return "".join(each if strings.advance(each) else _SPACED.get(each, each) for each in text)
