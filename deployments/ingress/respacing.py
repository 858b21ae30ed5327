"""Implements `whitespace: auto`: the client gets `json.dumps`'s spacing, whatever the model writes.

Forcing a layout can change values: a model that would write `"age": 40` on a line of its own may
write `"40"` when it is held to one line. Under a schema we accept that, because fixed whitespace
makes jumps longer. JSON mode has no jumps, so there the model keeps its own layout, and the ingress
rewrites the whitespace afterwards.
"""

from collections import defaultdict

from deployments.protocol.events import Event, Text
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import ValidatedRequest
from processors.schema.layout import Whitespace
from processors.tokens.quotes import StringTracker

_OUTSIDE_STRINGS = {",": ", ", ":": ": "} | dict.fromkeys(" \t\r\n", "")


def is_respaced(task: ValidatedRequest, options: JsonOptions) -> bool:
    is_json_mode = task.format is not None and task.format.kind == "object"
    generation = task.generation
    # Tokens that the client sees must add up to the text.
    shows_tokens = generation.sampling.logprobs is not None or generation.return_token_ids
    keeps_text = shows_tokens or bool(generation.prefill)
    return options.whitespace == "auto" and is_json_mode and not keeps_text


def masked_whitespace(options: JsonOptions) -> Whitespace:
    """The whitespace that the masks enforce for a reply that is not respaced."""
    return "spaced" if options.whitespace == "auto" else options.whitespace


class Respacer:
    """Rewrites the whitespace of one reply, whose text may arrive in pieces of any size."""

    def __init__(self) -> None:
        self._strings = defaultdict[int, StringTracker](StringTracker)  # by choice

    def respace(self, events: list[Event]) -> list[Event]:
        respaced: list[Event] = []
        for event in events:
            if not isinstance(event, Text):
                respaced.append(event)
            elif text := _respace_text(event.text, self._strings[event.choice]):
                respaced.append(event._replace(text=text))
        return respaced


def _respace_text(text: str, strings: StringTracker) -> str:
    return "".join(
        char if strings.advance(char) else _OUTSIDE_STRINGS.get(char, char) for char in text
    )
