"""Decides what a conflict has done to a value, from what the model writes there with no mask."""

import json
from typing import Literal, NamedTuple

from processors.alteration import data
from processors.alteration.data import RequestText
from processors.alteration.meant import MeantValue
from processors.alteration.rules import Rule, broken_by_number, broken_by_string, find_rule
from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import ParseState
from processors.schema.scalars.numbers import plain_text

# A meant value is *definite* if the request holds it, or if the model was this sure of it.
MIN_DEFINITE_PROBABILITY = 0.8
# An array's next item must be in the request, and the model must also have been this sure of it.
MIN_NEXT_ITEM_PROBABILITY = 0.3
MIN_PROSE_WORDS = 8  # A string with so many words is prose, wherever it comes from.

Outcome = Literal[
    "kept",  # The written value is the model's own.
    "cut",  # Prose, or a list of the model's own ideas, has met its maximum length.
    "made_up",  # The model had no definite value.
    "misspelled",  # The same data might fit in another spelling.
    "altered",  # The model meant data that cannot fit.
]


class Verdict(NamedTuple):
    outcome: Outcome
    rule: Rule | None = None  # the rule that the meant value breaks


KEPT = Verdict("kept")


class Scalar(NamedTuple):
    """A value that was written under the masks."""

    json: bytes
    rules: list[Rule]
    parser: IncrementalParser
    before: ParseState  # the parser's state just before the value

    @property
    def text(self) -> str:
        return json.loads(self.json) if self.json.startswith(b'"') else self.json.decode()

    @property
    def is_prose(self) -> bool:
        return len(self.text.split()) >= MIN_PROSE_WORDS

    @property
    def is_textual(self) -> bool:
        """Whether it is a string, or a null that the masks have left in the place of a string."""
        keywords = {rule.keyword for rule in self.rules}
        has_string_rule = bool(keywords & {"minLength", "maxLength", "pattern", "format"})
        return self.json.startswith(b'"') or (self.json == b"null" and has_string_rule)

    def would_fit(self, value: str) -> bool:
        """Whether the schema would allow the JSON text `value` in this value's place."""
        after = self.parser.parse(self.before, value.encode())
        return after is not None and self.parser.finish_scalar(after) is not None

    def is_same_data(self, meant: str) -> bool:
        """Whether the written value is only another spelling of the meant text."""
        if not self.is_textual:
            number = data.parse_number(meant)
            return number is not None and number == data.parse_number(self.text)
        min_length = find_rule(self.rules, "minLength")
        if min_length and len(meant) < min_length.value and meant in self.text:
            return False  # Blanks or punctuation that only fill the length change the value.
        format_rule = find_rule(self.rules, "format")
        is_temporal = format_rule is not None and format_rule.value in data.TEMPORAL_FORMATS
        return self.json != b"null" and data.is_same_text(meant, self.text, is_temporal)


def judge_prose(written: Scalar, first_choice: str) -> Verdict:
    """Judges prose without the meant value, because the worst that a rule does to it is a cut."""
    rule = find_rule(written.rules, "maxLength")
    is_at_limit = rule is not None and len(written.text) + len(first_choice) > rule.value
    return Verdict("cut", rule) if is_at_limit else KEPT


def judge_scalar(
    written: Scalar, meant: MeantValue, probability: float, request: RequestText
) -> Verdict:
    """Compares a written value with the meant one, which the model gave that `probability`."""
    is_absent = not meant.text or (not meant.is_string and meant.text in ("null", "None"))
    if is_absent or written.is_same_data(meant.text):
        return KEPT
    is_definite = request.holds(meant.text) or probability >= MIN_DEFINITE_PROBABILITY
    if not written.is_textual:
        return _judge_number(written, meant, is_definite)
    if written.would_fit(json.dumps(meant.text, ensure_ascii=False)):
        return KEPT
    rule = broken_by_string(written.rules, meant.text)
    if rule is None:
        return KEPT
    word_count = len(meant.text.split())
    is_own_text = word_count > MIN_PROSE_WORDS or (word_count > 1 and not request.holds(meant.text))
    if rule.keyword in ("minLength", "maxLength") and (is_own_text or not is_definite):
        return Verdict("cut", rule) if rule.keyword == "maxLength" else KEPT
    if not (is_definite or request.holds_most_of(meant.text)):
        return Verdict("made_up", rule)
    # Another spelling can drop separators, but it can neither drop nor add letters and digits.
    is_too_long = (
        rule.keyword == "maxLength" and len(data.letters_and_digits(meant.text)) > rule.value
    )
    return Verdict("altered" if is_too_long or rule.keyword == "minLength" else "misspelled", rule)


def _judge_number(written: Scalar, meant: MeantValue, is_definite: bool) -> Verdict:
    number = data.parse_number(meant.text)
    if number is None and not any(map(str.isdigit, meant.text)):
        return KEPT  # The model had no number in mind.
    if number is not None and not meant.is_string and written.would_fit(meant.text):
        return KEPT
    rule = broken_by_number(written.rules, number)
    if not is_definite:
        return Verdict("made_up", rule)
    fits = number is not None and written.would_fit(plain_text(number))
    return Verdict("misspelled" if fits else "altered", rule)


def judge_more_items(
    rule: Rule,
    written: list[MeantValue],
    first_extra: MeantValue | None,
    probability: float,
    request: RequestText,
) -> Verdict:
    """Judges an array that `maxItems` has ended. It is altered if it lists the request's data.

    `first_extra` is the first meant value after `written` that repeats none of them.
    """
    drops_data = (
        first_extra is not None
        and request.holds(first_extra.text)
        and probability >= MIN_NEXT_ITEM_PROBABILITY
        and _are_mostly_from_request(written, request)
    )
    return Verdict("altered" if drops_data else "cut", rule)


def judge_fewer_items(rule: Rule, written: list[MeantValue], request: RequestText) -> Verdict:
    """Judges an array that `minItems` has padded. It is altered if it lists the request's data."""
    return Verdict("altered", rule) if _are_mostly_from_request(written, request) else KEPT


def _are_mostly_from_request(values: list[MeantValue], request: RequestText) -> bool:
    held = [each for each in values if request.holds(each.text)]
    return 2 * len(held) > len(values)
