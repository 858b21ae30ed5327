"""Reads a reply into a tree of values, each with its place in the text and its confidence."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from deployments.jobs.extract.parts import Span
from deployments.jobs.tables import decode_json
from processors.schema.source.client_schema import escape
from processors.schema.text_numbers import numbers_in

_REVIEW_REASONS_BY_REPORT_KEY = {
    "nulled": "the model's value is not in the text",
    "rewritten": "written again to fit the schema",
    "cut": "cut short by the schema",
}
_NUMBER = re.compile(r"(?:(?<!\w)-)?[0-9]+(?:[.,][0-9]+)*")


@dataclass
class Value:
    content: Any  # A scalar, a list of `Value`, or a dict of `Value`.
    part: Span  # The part of the text that it was read from.
    place: Span | None = None
    confidence: float | None = None
    review_reasons: list[str] = field(default_factory=list)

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
                yield from member.walk(f"{pointer}/{escape(key)}")
        elif isinstance(self.content, list):
            for index, item in enumerate(self.content):
                yield from item.walk(f"{pointer}/{index}")


def read_choice(choice: dict[str, Any], text: str, part: Span) -> Value:
    """Returns the document in a reply's choice, with what `json_report` says about its values."""
    document = _to_value(decode_json(choice["message"]["content"]), part)
    report, finder = choice["json_report"], _PlaceFinder(text, part)
    for pointer, value in document.walk():
        if source := report.get("sources", {}).get(pointer):
            value.place = Span(part.start + source["start"], part.start + source["end"])
        else:
            value.place = finder.find(value.content)
        if value.place:
            finder.previous_end = value.place.end
        for key, reason in _REVIEW_REASONS_BY_REPORT_KEY.items():
            if pointer in report.get(key, ()):
                value.review_reasons.append(reason)
        if rating := report.get("fields", {}).get(pointer):
            value.confidence = round(rating["probability"], 4)
            if rating.get("overruled") and not value.review_reasons:
                value.review_reasons.append("not the model's first choice")
    return document


def _to_value(content: Any, part: Span) -> Value:
    if isinstance(content, dict):
        return Value({key: _to_value(member, part) for key, member in content.items()}, part)
    if isinstance(content, list):
        return Value([_to_value(item, part) for item in content], part)
    return Value(content, part)


class _PlaceFinder:
    """Looks in the text for the values that are not `x-verbatim`, which the server does not place.

    A model mostly writes in the text's order, so the first place after the previous value wins.
    """

    def __init__(self, text: str, part: Span) -> None:
        self._text, self._part = text, part
        self.previous_end = part.start

    def find(self, content: Any) -> Span | None:
        places: list[Span] = []
        if isinstance(content, str) and content.strip():
            words = r"\s+".join(map(re.escape, content.split()))
            # With re.ASCII, a word may start anywhere in a script that has no spaces.
            pattern = re.compile(rf"(?a:(?<!\w)){words}(?a:(?!\w))", re.IGNORECASE)
            places = [Span(*match.span()) for match in pattern.finditer(self._text, *self._part)]
        elif type(content) in (int, Decimal):
            places = self._places_by_number.get(content, [])
        later = (place for place in places if place.start >= self.previous_end)
        return next(later, places[-1] if places else None)

    @cached_property
    def _places_by_number(self) -> dict[Decimal, list[Span]]:
        places = defaultdict(list)
        for match in _NUMBER.finditer(self._text, *self._part):
            for number in numbers_in(match[0]):
                places[number].append(Span(*match.span()))
        return places
