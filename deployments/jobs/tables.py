"""Reads and writes the tables of `extract` and `score`, a row at a time.

No cell's type is guessed, so `007` stays `007`. That is why DuckDB handles only Parquet here: its
readers for CSV and JSON guess types, and skip the lines that do not fit their guess.
"""

import csv
import glob
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from deployments.jobs.batch.errors import JobError, printable_excerpt

Row = dict[str, Any]

MAX_CELL_BYTES = 1 << 30
PARQUET_BATCH_ROWS = 256
_FORMATS_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
# The start of a cell that a spreadsheet would run. A number with a sign is not a formula.
_FORMULA_START = re.compile(r"(?![-+][0-9.,]+(?:[eE][-+]?[0-9]+)?\Z)(?:[\t\r]|\s*[-+=@])")

encode_json = msgspec.json.Encoder(decimal_format="number").encode
# NaN and Infinity, which Parquet may hold and Python writes, pass through as raw text.
decode_json = json.JSONDecoder(parse_float=Decimal, parse_constant=msgspec.Raw).decode
DECODE_ERRORS = (ValueError, ArithmeticError, RecursionError)


def table_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise JobError(f"{path} must end in one of {', '.join(_FORMATS_BY_SUFFIX)}")
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def cell_text(value: Any) -> str:
    """Returns a string as it is, nothing for null, and any other value as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else encode_json(value).decode()


def unescape_formula(text: str) -> str:
    """Removes the apostrophe with which `write_table` keeps a cell from being run."""
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text, 1) else text


class Table:
    """A table in a file. The constructor reads all of it, and raises JobError at any fault."""

    def __init__(self, path: Path, encoding: str = "utf-8-sig") -> None:
        if not path.is_file():
            raise JobError(f"there is no file at {path}")
        self.path, self.format, self._encoding = path, table_format(path), encoding
        self.parquet_types: dict[str, str] = {}
        names: dict[str, None] = {}
        for row in self.rows():
            names |= dict.fromkeys(row)
        self.columns = list(names)
        if not self.columns:
            raise JobError(f"{path} has no rows")

    def find_column(self, name: str) -> str | None:
        """Returns the column with this name, ignoring its case and the spaces around it."""
        if name in self.columns:
            return name
        wanted = name.strip().casefold()
        return next((each for each in self.columns if each.strip().casefold() == wanted), None)

    def describe_columns(self) -> str:
        return f"Its columns are {printable_excerpt(str(self.columns))}"

    def rows(self) -> Iterator[Row]:
        try:
            if self.format == "parquet":
                yield from self._parquet_rows()
            elif self.format == "jsonl":
                yield from self._json_rows()
            else:
                yield from self._delimited_rows()
        except UnicodeError as error:
            raise JobError(f"{self.path}: {encoding_advice(error)}") from None

    def _line_error(self, number: int, reason: object) -> JobError:
        return JobError(f"{self.path}, line {number}: {reason}")

    def _delimited_rows(self) -> Iterator[Row]:
        csv.field_size_limit(MAX_CELL_BYTES)
        with self.path.open(encoding=self._encoding, newline="") as file:
            header = next((line for line in file if line.strip()), "")
            file.seek(0)
            unquoted = re.sub(r'"[^"]*"', "x", header)
            delimiter = "\t" if self.format == "tsv" else max(",;\t", key=unquoted.count)
            has_spaces = 0 < unquoted.count(delimiter) == unquoted.count(delimiter + " ")
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=has_spaces, strict=True)
            names: list[str] = []
            try:
                for cells in reader:
                    if not any(cell.strip() for cell in cells):
                        continue
                    if not names:
                        names = _column_names(cells)
                    elif len(cells) < len(names) or any(cells[len(names) :]):
                        raise csv.Error(
                            f"it has {len(cells)} cells, and the header has {len(names)}. The "
                            "first line must name the columns, and a cell that holds "
                            f"{delimiter!r} or a line break needs quotes"
                        )
                    else:
                        yield dict(zip(names, cells, strict=False))
            except csv.Error as error:
                raise self._line_error(reader.line_num, error) from None

    def _json_rows(self) -> Iterator[Row]:
        with self.path.open(encoding=self._encoding) as file:
            for number, line in enumerate(file, 1):
                if not (line := line.removeprefix("\ufeff").strip()):
                    continue
                try:
                    row = decode_json(line)
                    encode_json(row)  # This refuses a lone surrogate, which cannot be written.
                except DECODE_ERRORS as error:
                    reason = f"each line must be one JSON object ({getattr(error, 'msg', error)})"
                    raise self._line_error(number, reason) from None
                if not isinstance(row, dict):
                    raise self._line_error(number, "each line must be one JSON object")
                yield row

    def _parquet_rows(self) -> Iterator[Row]:
        with _duckdb_session(self.path) as (database, _):
            pattern = glob.escape(str(self.path.absolute()))
            table = database.read_parquet(pattern, hive_partitioning=False)
            table.create_view("whole_row")
            self.parquet_types = dict(zip(table.columns, map(str, table.types), strict=True))
            lines = database.execute("SELECT to_json(whole_row) FROM whole_row")
            while batch := lines.fetchmany(PARQUET_BATCH_ROWS):
                yield from (decode_json(line) for (line,) in batch)


def encoding_advice(error: UnicodeError) -> str:
    return f"{error}. Save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"


def _column_names(header: list[str]) -> list[str]:
    """Drops the empty cells at the header's end, and names other empty ones by their position."""
    names = [cell.strip() for cell in header]
    while not names[-1]:
        names.pop()
    names = [name or f"column{number}" for number, name in enumerate(names, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise csv.Error(f"two columns are named '{printable_excerpt(repeated[0])}'")
    return names


def write_table(
    path: Path, columns: Sequence[str], rows: Iterable[Row], parquet_types: dict[str, str]
) -> None:
    """Writes the format that the path's ending names.

    A Parquet column that `parquet_types` lacks gets the type of its values.
    """
    format = table_format(path)
    if format == "parquet":
        _write_parquet(path, columns, rows, parquet_types)
    elif format == "jsonl":
        with path.open("wb") as binary_file:
            binary_file.writelines(encode_json(row) + b"\n" for row in rows)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if format == "tsv" else ",")
            lines = ([cell_text(row.get(name)) for name in columns] for row in rows)
            for cells in chain([columns], lines):
                writer.writerow(
                    "'" + cell if _FORMULA_START.match(cell) else cell for cell in cells
                )


def _write_parquet(
    path: Path, columns: Sequence[str], rows: Iterable[Row], known_types: dict[str, str]
) -> None:
    with _duckdb_session(path) as (database, folder):
        types_seen: dict[str, set[str]] = defaultdict(set)
        longest_line_bytes = 0
        with (folder / "rows.jsonl").open("wb") as file:
            for row in rows:
                line = dict(row)
                for name in row.keys() - known_types.keys():
                    if row[name] is not None:
                        types_seen[name].add(_sql_type(row[name]))
                        line[name] = cell_text(row[name])  # DuckDB would round a number in JSON.
                longest_line_bytes = max(longest_line_bytes, file.write(encode_json(line) + b"\n"))
        types = {name: known_types.get(name) or _common_type(types_seen[name]) for name in columns}
        database.read_json(
            file.name,
            columns=types,
            format="newline_delimited",
            maximum_object_size=max(2 * longest_line_bytes, 1 << 20),
        ).write_parquet(str(path.absolute()))


def _sql_type(value: Any) -> str:
    """Returns the DuckDB type that holds a value with no loss, if need be as JSON text."""
    if isinstance(value, bool):
        return "BOOLEAN"
    if isinstance(value, int) and value.bit_length() < 64:
        return "BIGINT"
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return "DOUBLE"
    return "VARCHAR"


def _common_type(types: set[str]) -> str:
    if types == {"BIGINT", "DOUBLE"}:
        return "DOUBLE"
    return types.pop() if len(types) == 1 else "VARCHAR"


@contextmanager
def _duckdb_session(path: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yields a database and a temporary folder, and reports the database's errors under `path`."""
    with tempfile.TemporaryDirectory(prefix="strictserve-") as folder:
        # Each further thread would buffer a row group of its own.
        config: dict[str, Any] = {
            "temp_directory": folder,
            "threads": 1,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as database:
                yield database, Path(folder)
        except duckdb.Error as error:
            raise JobError(f"{path}: {printable_excerpt(str(error))}") from None
