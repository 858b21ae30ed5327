"""What a client is told of a choice's values, by their pointers."""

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
    steps: Sequence[SampledToken],
    edits: Mapping[tuple[int, int], Edit],
    rates: bool,
) -> FieldReports:
    reports = FieldReports([], [], [], {} if rates else None)
    for number, (label, key, start, end) in enumerate(documents):
        constraint = constraints[key]
        is_json = constraint.grammar.is_json
        text = b"".join(constraint.texts_of([step.token for step in steps[start:end]]))
        ratings = rate(constraint, steps[start:end]) if rates else {}
        for value in outline(text) if is_json else [Value("", 0, len(text), is_scalar=True)]:
            pointer = pointer_in_call(value.pointer, number) if label == "calls" else value.pointer
            if pointer is None:
                continue
            rating = ratings.get(value.pointer)
            if edit := edits.get((start, value.end)):
                is_begun = value.start < edit.stop
                kind = reports.cut if is_begun else reports.filled
                (reports.nulled if edit.cause == "nulling" else kind).append(pointer)
                if value.is_scalar:
                    probability = rating.probability if rating and is_begun else 0
                    rating = Rating(probability, overruled=True)
            if rating and reports.ratings is not None:
                reports.ratings[pointer] = _report(rating, is_json)
    return reports


def pointer_in_call(pointer: str, number: int) -> str | None:
    """From `/arguments/city` or `/0/arguments/city` to `0#/city`. None outside the arguments."""
    steps = pointer.split("/")[1:]
    index = steps.pop(0) if steps and steps[0].isdigit() else number
    if not steps or steps[0] == "name":
        return None
    return f"{index}#" + "".join(f"/{step}" for step in steps[1:])


def _report(rating: Rating, is_json: bool) -> FieldReport:
    probability, overruled, others = rating
    alternatives = others and [(json.loads(text) if is_json else text, p) for text, p in others]
    return FieldReport(probability, overruled, alternatives or None)
