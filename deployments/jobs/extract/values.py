"""Reads a reply into a tree of values, each with its place in the text and its confidence."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from deployments.jobs.extract.parts import Span
from deployments.jobs.tables import decode_json
from processors.schema.source.pointers import escape_step
from processors.verbatim.places import find_places

_REVIEW_REASONS_BY_REPORT_KEY = {
    "rewritten": "written again to fit the schema",
    "cut": "cut short by the schema",
}


@dataclass
class Value:
    content: Any  # A scalar, a list of `Value`, or a dict of `Value`.
    part: Span  # The part of the text that it was read from.
    place: Span | None = None
    confidence: float | None = None
    review_reasons: list[str] = field(default_factory=list)
    low_confidence_reason: str = "low confidence"  # It applies only below the user's threshold.

    def plain(self) -> Any:
        if isinstance(self.content, dict):
            return {key: member.plain() for key, member in self.content.items()}
        if isinstance(self.content, list):
            return [item.plain() for item in self.content]
        return self.content

    def walk(self, pointer: str = "") -> Iterator[tuple[str, "Value"]]:
        """Yields this value and all that it holds, each with its JSON pointer."""
        yield pointer, self
        if isinstance(self.content, dict):
            for key, member in self.content.items():
                yield from member.walk(f"{pointer}/{escape_step(key)}")
        elif isinstance(self.content, list):
            for index, item in enumerate(self.content):
                yield from item.walk(f"{pointer}/{index}")


def read_choice(choice: dict[str, Any], text: str, part: Span) -> Value:
    """Returns the document in a reply's choice, with what `json_report` says about its values."""
    document = _to_value(decode_json(choice["message"]["content"]), part)
    report = choice["json_report"]
    sources = report.get("sources", {})
    # The server places only `x-verbatim` values. The others are looked up here, by the same rules.
    scalars = {
        pointer: value.content if isinstance(value.content, str) else Decimal(value.content)
        for pointer, value in document.walk()
        if type(value.content) in (str, int, Decimal) and value.content != ""
    }
    found = find_places(scalars, [text[part.start : part.end]]) if scalars.keys() - sources else {}
    for pointer, value in document.walk():
        if source := sources.get(pointer):
            value.place = Span(part.start + source["start"], part.start + source["end"])
        elif place := found.get(pointer):
            value.place = Span(part.start + place.start, part.start + place.end)
        for key, reason in _REVIEW_REASONS_BY_REPORT_KEY.items():
            if pointer in report.get(key, ()):
                value.review_reasons.append(reason)
        if rating := report.get("fields", {}).get(pointer):
            value.confidence = round(rating["probability"], 4)
            if pointer in report.get("nulled", ()):
                value.low_confidence_reason = "the model's value is not in the text"
            elif rating.get("overruled"):
                value.low_confidence_reason = "not the model's first choice"
    return document


def _to_value(content: Any, part: Span) -> Value:
    if isinstance(content, dict):
        return Value({key: _to_value(member, part) for key, member in content.items()}, part)
    if isinstance(content, list):
        return Value([_to_value(item, part) for item in content], part)
    return Value(content, part)
