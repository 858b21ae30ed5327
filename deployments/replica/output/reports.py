"""Reports on a choice's values: which were cut, filled or nulled, and the confidence in each."""

import json
from collections.abc import Mapping, Sequence

from deployments.protocol.events import FieldReport, FieldReports
from processors.document.outline import Value, outline
from processors.matcher import Constraint
from processors.reply.backtracker import Edit
from processors.reply.confidence import Rating, rate
from processors.reply.tokens import DocumentSpan, SampledToken


def field_reports(
    documents: Sequence[DocumentSpan],
    constraints: Mapping[str, Constraint],
    sampled: Sequence[SampledToken],
    edits: Mapping[tuple[int, int], Edit],
    reports_confidence: bool,
) -> FieldReports:
    """Reports on every value of a reply's documents, by the pointer that the client knows."""
    reports = FieldReports([], [], [], {} if reports_confidence else None)
    for number, (label, key, start, end) in enumerate(documents):
        constraint = constraints[key]
        is_json = constraint.grammar.is_json
        text = b"".join(constraint.texts_of([each.token for each in sampled[start:end]]))
        ratings = rate(constraint, sampled[start:end]) if reports_confidence else {}
        for value in outline(text) if is_json else [Value("", 0, len(text), is_scalar=True)]:
            pointer = pointer_in_call(value.pointer, number) if label == "calls" else value.pointer
            if pointer is None:
                continue
            rating = ratings.get(value.pointer)
            if edit := edits.get((start, value.end)):
                is_begun = value.start < edit.stop
                if edit.cause == "nulling":
                    reports.nulled.append(pointer)
                elif is_begun:
                    reports.cut.append(pointer)
                else:
                    reports.filled.append(pointer)
                if value.is_scalar:
                    probability = rating.probability if rating and is_begun else 0
                    rating = Rating(probability, overruled=True)
            if rating and reports.ratings is not None:
                reports.ratings[pointer] = _field_report(rating, is_json)
    return reports


def pointer_in_call(pointer: str, number: int) -> str | None:
    """Turns `/arguments/city` or `/0/arguments/city` into `0#/city`.

    `number` is the call's index if the pointer has none. Returns None outside the arguments.
    """
    path = pointer.split("/")[1:]
    index = path.pop(0) if path and path[0].isdigit() else number
    if not path or path[0] == "name":
        return None
    return f"{index}#" + "".join(f"/{part}" for part in path[1:])


def _field_report(rating: Rating, is_json: bool) -> FieldReport:
    probability, overruled, others = rating
    alternatives = others and [(json.loads(text) if is_json else text, p) for text, p in others]
    return FieldReport(probability, overruled, alternatives or None)
