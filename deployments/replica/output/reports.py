"""Reports on a choice's values: which were cut, filled or nulled, their confidence and sources."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal

from deployments.protocol.content import TextPart
from deployments.protocol.events import FieldReport, FieldReports, Source
from deployments.replica.output.plan import ReplyPlan
from processors.document.outline import Value, outline
from processors.reply.backtracker import Edit
from processors.reply.confidence import Rating, rate
from processors.reply.copies import copied_values
from processors.reply.tokens import DocumentSpan, SampledToken
from processors.verbatim.places import find_places


def field_reports(
    documents: Sequence[DocumentSpan],
    plan: ReplyPlan,
    sampled: Sequence[SampledToken],
    edits: Mapping[tuple[int, int], Edit],
) -> FieldReports:
    """Reports on every value of a reply's documents, by the pointer that the client knows."""
    reports = FieldReports([], [], [], {} if plan.reports_confidence else None)
    copies: dict[str, str | Decimal] = {}
    for number, (label, key, start, end) in enumerate(documents):
        constraint = plan.constraints[key]
        is_json = constraint.grammar.is_json
        text = b"".join(constraint.texts_of([each.token for each in sampled[start:end]]))
        ratings = rate(constraint, sampled[start:end]) if plan.reports_confidence else {}
        copied = dict(copied_values(constraint, text))
        for value in outline(text) if is_json else [Value("", 0, len(text), is_scalar=True)]:
            pointer = pointer_in_call(value.pointer, number) if label == "calls" else value.pointer
            if pointer is None:
                continue
            if value.pointer in copied:
                copies[pointer] = copied[value.pointer]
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
                    rating = Rating(edit.probability or probability, overruled=True)
            if rating and reports.ratings is not None:
                reports.ratings[pointer] = _field_report(rating, is_json)
    if plan.sources is None:
        return reports
    return reports._replace(sources=_sources(copies, plan.sources))


def _sources(copies: dict[str, str | Decimal], parts: Sequence[TextPart]) -> dict[str, Source]:
    places = find_places(copies, [part.text for part in parts])
    return {
        pointer: Source(parts[text].message, parts[text].part, start, end)
        for pointer, (text, start, end) in places.items()
    }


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
