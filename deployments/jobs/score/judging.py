"""Pairs the rows and columns of a table from `extract` with the expected ones, and judges them."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.result_columns import CONFIDENCE_SUFFIX, ERROR, PREFIX, REVIEW, SOURCE_SUFFIX
from deployments.jobs.score.matching import (
    Marks,
    is_same,
    is_same_scalar,
    item_marks,
    letters_and_digits,
)
from deployments.jobs.tables import (
    DECODE_ERRORS,
    Row,
    Table,
    cell_text,
    decode_json,
    unescape_formula,
)
from processors.schema.text_numbers import numbers_in

# A number as a spreadsheet formats it, such as `$1,234.50`. A leading zero makes it a code.
_FORMATTED_NUMBER = re.compile(r"[^\w-]*-?(?!0[0-9])[0-9][0-9.,'\s]*\W*")


class Verdict(NamedTuple):
    """One cell of the output, beside the expected one."""

    given: Any
    expected: Any
    is_right: bool
    confidence: float | None
    has_failed: bool  # The row has an error in place of its values.
    items: Marks | None  # For a list, how many of its items are right.


class JudgedRun:
    """The verdicts on one output, by each row's key and then by field. Raises JobError."""

    def __init__(self, output: Table, expected: Table, key: str | None, exact: bool) -> None:
        self.path = output.path
        self._same_scalar = _is_same_text if exact else _is_same_cell
        self._prefix = PREFIX if PREFIX + ERROR in output.columns else ""
        extracted = [
            name.removeprefix(self._prefix)
            for name in output.columns
            if name.startswith(self._prefix) and name + CONFIDENCE_SUFFIX in output.columns
        ]
        if not extracted:
            raise JobError(f"{output.path} is not a table from `strictserve extract`")
        locations = {field: _locate(field, expected) for field in extracted}
        self._locations = {field: steps for field, steps in locations.items() if steps}
        self.fields = list(self._locations)
        if not self.fields:
            raise JobError(
                f"{expected.path} has none of the fields {printable_excerpt(str(extracted))}. "
                f"{expected.describe_columns()}"
            )
        self.unlabelled_fields = [field for field in extracted if field not in self.fields]
        output_key, expected_key = self._key_columns(output, expected, key)
        expected_rows = dict(_unique(expected, expected_key, None))
        output_rows = dict(_unique(output, output_key, expected_rows if output_key else None))
        if not output_key and len(output_rows) != len(expected_rows):
            raise JobError(
                f"{output.path} has {len(output_rows):,} rows and {expected.path} has "
                f"{len(expected_rows):,}. Give them a column in common that identifies a row"
            )
        self.unmatched_keys = [name for name in expected_rows if name not in output_rows]
        if not output_rows:
            raise JobError(f"no row has the same '{output_key}' in both tables. Pass --key")
        self.verdicts = {
            name: self._judge_row(row, expected_rows[name]) for name, row in output_rows.items()
        }

    def _key_columns(
        self, output: Table, expected: Table, key: str | None
    ) -> tuple[str | None, str | None]:
        """Returns each table's column that identifies a row. With none, rows pair by position."""
        if key:
            for table in (output, expected):
                if not table.find_column(key):
                    raise JobError(
                        f"{table.path} has no column '{key}'. {table.describe_columns()}"
                    )
            return output.find_column(key), expected.find_column(key)
        labelled = {steps[0] for steps in self._locations.values()}
        for name in output.columns:
            is_added = name.endswith((REVIEW, ERROR, SOURCE_SUFFIX, CONFIDENCE_SUFFIX))
            if not is_added and (found := expected.find_column(name)) and found not in labelled:
                return name, found
        return None, None

    def _judge_row(self, row: Row, expected_row: Row) -> dict[str, Verdict]:
        verdicts = {}
        for field, steps in self._locations.items():
            expected: Any = expected_row
            for step in steps:
                expected = (
                    _parse_container(expected.get(step)) if isinstance(expected, dict) else None
                )
            column = self._prefix + field
            given = _parse_container(row.get(column))
            confidence = parse_scalar(row.get(column + CONFIDENCE_SUFFIX))
            has_failed = bool(row.get(self._prefix + ERROR)) and given is None
            items = None
            if isinstance(expected, list):
                items = item_marks(
                    given if isinstance(given, list) else [], expected, self._same_scalar
                )
            verdicts[field] = Verdict(
                given=given,
                expected=expected,
                is_right=not has_failed and is_same(given, expected, self._same_scalar),
                confidence=float(confidence) if isinstance(confidence, int | Decimal) else None,
                has_failed=has_failed,
                items=items,
            )
        return verdicts


def _locate(field: str, expected: Table) -> list[str]:
    """Returns the column that holds a field's expected value, and its keys inside the cell."""
    if column := expected.find_column(field):
        return [column]
    outer, *keys = field.split(".")
    return [column, *keys] if (column := expected.find_column(outer)) else []


def _unique(
    table: Table, key: str | None, wanted: dict[str, Row] | None
) -> Iterator[tuple[str, Row]]:
    """Yields the rows under their keys, or their numbers. Given `wanted`, it yields only those."""
    seen = set()
    for number, row in enumerate(table.rows(), 1):
        name = _clean(unescape_formula(cell_text(row.get(key)))) if key else f"row {number}"
        if wanted is None or name in wanted:
            if name in seen:
                raise JobError(
                    f"two rows of {table.path} have '{printable_excerpt(name)}' as their "
                    f"'{key}'. Pass --key with a column that identifies a row"
                )
            seen.add(name)
            yield name, row


def _parse_container(cell: Any) -> Any:
    """Reads a list or an object that a cell holds as JSON text. An empty cell is null."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("[", "{")):
        with suppress(*DECODE_ERRORS):
            return decode_json(cell)
    return unescape_formula(cell) if cell.strip() else None


def parse_scalar(value: Any) -> Any:
    """Reads a number, a boolean or null that a cell holds as text."""
    if isinstance(value, str):
        with suppress(*DECODE_ERRORS):
            return decode_json(_clean(value).lower() or "null")
    return value


def _clean(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def _is_same_cell(given: Any, expected: Any) -> bool:
    """Compares like `is_same_scalar`, whichever of the two a table has stored as text."""
    values = parse_scalar(given), parse_scalar(expected)
    if all(each in (None, []) for each in values):
        return True
    numbers = [each for each in values if type(each) in (int, Decimal)]
    texts = [_clean(each) for each in values if isinstance(each, str)]
    if numbers and texts:
        return bool(_FORMATTED_NUMBER.fullmatch(texts[0])) and numbers[0] in numbers_in(texts[0])
    if len(texts) < 2:
        return is_same_scalar(*values)
    # Texts with no letter or digit, such as `$` and `€`, would otherwise all be equal.
    return is_same_scalar(*texts) if letters_and_digits(texts[0]) else texts[0] == texts[1]


def _is_same_text(given: Any, expected: Any) -> bool:
    """Compares like `_is_same_cell`, except that a text's case and punctuation count."""
    if all(isinstance(parse_scalar(each), str) for each in (given, expected)):
        return _clean(given) == _clean(expected)
    return _is_same_cell(given, expected)
