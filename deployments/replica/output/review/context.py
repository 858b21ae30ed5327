"""What a review needs of the request: its texts, and the rules that apply to each value."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from deployments.protocol.requests import ShownSchema
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.output.reports import pointer_in_call
from processors.alteration.data import RequestText
from processors.alteration.rules import Rule, rules_at, split_pointer
from processors.document.outline import Value, outline
from processors.reply.tokens import Conflict


class ReviewedValue(NamedTuple):
    pointer: str  # as it is reported to the client
    rules: list[Rule]
    is_argument: bool  # whether the value is in a tool call


@dataclass
class ReviewContext:
    """The choices of one prompt share a context."""

    accepts_altered: bool  # `on_altered: accept`
    texts: list[str]  # the client's own texts, in which a value may be found
    schema: ShownSchema | None
    tools: list[dict[str, Any]]
    # Renders the prompt with notes on rules. Gives None if so many reply tokens would not fit.
    prompt_with_notes: Callable[[list[str], int], Awaitable[EnginePrompt | None]]

    @cached_property
    def request_text(self) -> RequestText:
        return RequestText(self.texts)

    @cached_property
    def _parsed_schema(self) -> Any:
        return json.loads(self.schema.text) if self.schema else True

    def locate(self, conflict: Conflict, document: bytes, value: Value) -> ReviewedValue | None:
        """Returns a value's pointer and rules, or None if it is in a call but is no argument."""
        path = split_pointer(value.pointer)
        if conflict.document.label != "calls":
            rules = rules_at(self._parsed_schema, path)
            return ReviewedValue(value.pointer, rules, is_argument=False)
        pointer = pointer_in_call(value.pointer, conflict.document_number)
        if pointer is None:
            return None
        call_path = path[:1] if path[0].isdigit() else []  # The calls may be in a list.
        name_pointer = "".join(f"/{part}" for part in (*call_path, "name"))
        name = next(each for each in outline(document) if each.pointer == name_pointer)
        parameters = self._parameters_of(json.loads(document[name.start : name.end]))
        rules = rules_at(parameters, path[len(call_path) + 1 :])
        return ReviewedValue(pointer, rules, is_argument=True)

    def _parameters_of(self, name: str) -> Any:
        functions = (tool["function"] for tool in self.tools)
        return next((each.get("parameters") for each in functions if each["name"] == name), True)
