"""Reads the texts and images to extract from, out of a table's column or a folder's files."""

import base64
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.tables import Row, Table, cell_text, encoding_advice

MAX_IMAGE_BYTES = 32 << 20  # In base64, a larger image might not fit a line of the batch job.
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif"}


@dataclass
class InputRow:
    """One row of the input. It has a text, an image, or the reason why it has neither."""

    cells: Row  # These pass through to the output.
    text: str = ""
    image_url: str = ""
    error: str = ""

    def __post_init__(self) -> None:
        if not (self.text.strip() or self.image_url or self.error):
            self.error = "the text is empty"


class TableInput:
    def __init__(self, path: Path, text_column: str | None, encoding: str) -> None:
        self._table = table = Table(path, encoding)
        self.columns, self.parquet_types = table.columns, table.parquet_types
        name = text_column or (table.columns[0] if len(table.columns) == 1 else "text")
        if (found := table.find_column(name)) is None:
            raise JobError(
                f"{path} has no column '{printable_excerpt(name)}'. {table.describe_columns()}. "
                "Name the one that holds the texts with --column, and put nothing above the header"
            )
        self._text_column = found

    def rows(self) -> Iterator[InputRow]:
        for cells in self._table.rows():
            yield InputRow(cells, text=cell_text(cells.get(self._text_column)))


class FolderInput:
    """A row for each file in a folder and its subfolders, except for hidden ones."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._folder, self._encoding = path, encoding
        self.columns = ["file"]
        self.parquet_types: dict[str, str] = {}
        if not any(_visible_files(path)):
            raise JobError(f"{path} has no files")

    def rows(self) -> Iterator[InputRow]:
        for path in _visible_files(self._folder):
            name = os.fsencode(path.relative_to(self._folder)).decode(errors="backslashreplace")
            try:
                yield self._read_file(path, {"file": name})
            except UnicodeError as error:
                yield InputRow({"file": name}, error=encoding_advice(error))
            except OSError as error:
                yield InputRow({"file": name}, error=f"cannot read the file: {error.strerror}")

    def _read_file(self, path: Path, cells: Row) -> InputRow:
        data = path.read_bytes()
        if image_type := _IMAGE_TYPES.get(path.suffix.lower()):
            if len(data) > MAX_IMAGE_BYTES:
                return InputRow(cells, error=f"the image is over {MAX_IMAGE_BYTES >> 20} MiB")
            encoded = base64.b64encode(data).decode()
            return InputRow(cells, image_url=f"data:image/{image_type};base64,{encoded}")
        if data.startswith((b"%PDF-", b"PK\x03\x04")):
            return InputRow(cells, error="convert this PDF or Office file to text or to images")
        return InputRow(cells, text=data.decode(self._encoding))


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():  # A link could lead in a circle.
            yield from _visible_files(path)
        elif path.is_file():
            yield path
