"""Decides what a conflict has done to a value, from what the model writes there with no mask."""

import json
from typing import Literal, NamedTuple

from processors.alteration import data
from processors.alteration.data import RequestText
from processors.alteration.meant import Meant
from processors.alteration.rules import Rule, broken_by_number, broken_by_string, first_of
from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import ParseState
from processors.schema.scalars.numbers import plain

CERTAIN = 0.8  # the probability from which a value is definite, though the request lacks it
LIKELY = 0.3  # the same for an array's next item, if the request holds it
PROSE_WORDS = 8  # a string with so many is prose, wherever it comes from

Outcome = Literal[
    "kept",  # the written value is the model's
    "cut",  # prose or a list of the model's own ideas has met its length
    "made_up",  # the model had no definite value
    "misspelled",  # the same data might fit in another spelling
    "altered",
]


class Verdict(NamedTuple):
    outcome: Outcome
    rule: Rule | None = None


KEPT = Verdict("kept")


class Scalar(NamedTuple):
    """A value that was written under the masks."""

    json: bytes
    rules: list[Rule]
    walker: IncrementalParser
    before: ParseState

    @property
    def text(self) -> str:
        return json.loads(self.json) if self.json.startswith(b'"') else self.json.decode()

    @property
    def is_prose(self) -> bool:
        return len(self.text.split()) >= PROSE_WORDS

    @property
    def is_textual(self) -> bool:
        """Whether its rules are a string's. It may be null, where the masks left nothing else."""
        keywords = {rule.keyword for rule in self.rules}
        has_string_rule = bool(keywords & {"minLength", "maxLength", "pattern", "format"})
        return self.json.startswith(b'"') or (self.json == b"null" and has_string_rule)

    def would_fit(self, value: str) -> bool:
        """Whether the schema allows that JSON in its place."""
        after = self.walker.walk(self.before, value.encode())
        return after is not None and self.walker.settle(after) is not None

    def is_same_data(self, meant: str) -> bool:
        if not self.is_textual:
            number = data.number_in(meant)
            return number is not None and number == data.number_in(self.text)
        min_length = first_of(self.rules, "minLength")
        if min_length and len(meant) < min_length.value and meant in self.text:
            return False  # Blanks or punctuation that only fill the length change the value.
        format = first_of(self.rules, "format")
        is_temporal = format is not None and format.value in data.TEMPORAL_FORMATS
        return self.json != b"null" and data.is_same_text(meant, self.text, is_temporal)


def judge_prose(written: Scalar, first_choice: str) -> Verdict:
    """It needs no look at what the model meant: prose is at worst cut."""
    rule = first_of(written.rules, "maxLength")
    is_at_limit = rule is not None and len(written.text) + len(first_choice) > rule.value
    return Verdict("cut", rule) if is_at_limit else KEPT


def judge_scalar(
    written: Scalar, meant: Meant, probability: float, request: RequestText
) -> Verdict:
    is_absent = not meant.text or (not meant.is_string and meant.text in ("null", "None"))
    if is_absent or written.is_same_data(meant.text):
        return KEPT
    is_definite = request.holds(meant.text) or probability >= CERTAIN
    if not written.is_textual:
        return _judge_number(written, meant, is_definite)
    if written.would_fit(json.dumps(meant.text, ensure_ascii=False)):
        return KEPT
    rule = broken_by_string(written.rules, meant.text)
    if rule is None:
        return KEPT
    words = len(meant.text.split())
    is_own_text = words > PROSE_WORDS or (words > 1 and not request.holds(meant.text))
    if rule.keyword in ("minLength", "maxLength") and (is_own_text or not is_definite):
        return Verdict("cut", rule) if rule.keyword == "maxLength" else KEPT
    if not (is_definite or request.holds_most_of(meant.text)):
        return Verdict("made_up", rule)
    is_too_long = rule.keyword == "maxLength" and len(data.squeezed(meant.text)) > rule.value
    return Verdict("altered" if is_too_long or rule.keyword == "minLength" else "misspelled", rule)


def _judge_number(written: Scalar, meant: Meant, is_definite: bool) -> Verdict:
    number = data.number_in(meant.text)
    if number is None and not any(map(str.isdigit, meant.text)):
        return KEPT  # the model had no number in mind
    if not meant.is_string and written.would_fit(meant.text if number is not None else "x"):
        return KEPT
    rule = broken_by_number(written.rules, number)
    if not is_definite:
        return Verdict("made_up", rule)
    fits = number is not None and written.would_fit(plain(number))
    return Verdict("misspelled" if fits else "altered", rule)


def judge_more_items(
    rule: Rule,
    written: list[Meant],
    first_extra: Meant | None,
    probability: float,
    request: RequestText,
) -> Verdict:
    """`first_extra` is the first value after `written` that repeats none of them."""
    is_data = first_extra is not None and request.holds(first_extra.text) and probability >= LIKELY
    return Verdict("altered" if is_data and _are_data(written, request) else "cut", rule)


def judge_fewer_items(rule: Rule, written: list[Meant], request: RequestText) -> Verdict:
    """Data from the request would be padded with items that the model must invent."""
    return Verdict("altered", rule) if _are_data(written, request) else KEPT


def _are_data(values: list[Meant], request: RequestText) -> bool:
    return 2 * sum(request.holds(each.text) for each in values) > len(values)
