"""The columns that a job adds to the input's, and the cells that a document gives them."""

from collections import Counter, defaultdict

from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.extract.schema import FieldPath
from deployments.jobs.extract.values import Value
from deployments.jobs.result_columns import CONFIDENCE_SUFFIX, ERROR, PREFIX, REVIEW, SOURCE_SUFFIX
from deployments.jobs.tables import Row

WHOLE_DOCUMENT_FIELD = "value"  # The one field of a schema that does not list an object's keys.


class ResultColumns:
    def __init__(
        self, fields: list[FieldPath], input_columns: list[str], min_confidence: float
    ) -> None:
        self._min_confidence = min_confidence
        names = [".".join(path) or WHOLE_DOCUMENT_FIELD for path in fields]
        details = [name + suffix for name in names for suffix in (SOURCE_SUFFIX, CONFIDENCE_SUFFIX)]
        added = [*names, REVIEW, ERROR, *details]
        # Parquet's readers and SQL ignore the case of a name.
        taken = {name.casefold() for name in input_columns}
        self._prefix = PREFIX if any(name.casefold() in taken for name in added) else ""
        self._paths_by_name = dict(zip(names, fields, strict=True))
        self.names = [self._prefix + name for name in added]
        self.review_column, self.error_column = self._prefix + REVIEW, self._prefix + ERROR
        ((name, count),) = Counter([*taken, *map(str.casefold, self.names)]).most_common(1)
        if count > 1:
            raise JobError(f"two columns would be named '{printable_excerpt(name)}'. Rename one")
        self.parquet_types = {self._prefix + name + CONFIDENCE_SUFFIX: "DOUBLE" for name in names}

    def cells(self, document: Value | None, error: str) -> Row:
        cells: Row = {ERROR: error or None}
        if document:
            cells[REVIEW] = self._review(document) or None
            for name, path in self._paths_by_name.items():
                if value := _value_at(document, path):
                    cells[name] = value.plain()
                    cells[name + SOURCE_SUFFIX] = _source(value)
                    cells[name + CONFIDENCE_SUFFIX] = _lowest_confidence(value)
        return {name: cells.get(name[len(self._prefix) :]) for name in self.names}

    def _review(self, document: Value) -> str:
        """Returns each reason for review with the values that it applies to."""
        names_by_reason = defaultdict(list)
        for pointer, value in document.walk():
            reasons = value.review_reasons
            if (
                not reasons
                and value.confidence is not None
                and value.confidence < self._min_confidence
            ):
                reasons = [value.low_confidence_reason]
            for reason in reasons:
                names_by_reason[reason].append(pointer[1:].replace("/", ".") or "the document")
        return "; ".join(
            f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()
        )


def _value_at(document: Value, path: FieldPath) -> Value | None:
    """Returns a field's value, the null that stands for its object, or None if it was left out."""
    value = document
    for key in path:
        if value.content is None:
            break
        if not isinstance(value.content, dict) or key not in value.content:
            return None
        value = value.content[key]
    return value


def _source(value: Value) -> object:
    """Returns a scalar's place, or the places inside a list or an object by their pointers."""
    return (
        value.place or {pointer: each.place for pointer, each in value.walk() if each.place} or None
    )


def _lowest_confidence(value: Value) -> float | None:
    rated = [each.confidence for _, each in value.walk() if each.confidence is not None]
    return min(rated, default=None)
