"""Finds the values in a document that `x-verbatim` applies to."""

import json
from collections.abc import Iterator
from decimal import Decimal

from processors.base_constraint import BaseConstraint
from processors.document.outline import outline


def copied_values(
    constraint: BaseConstraint, document: bytes
) -> Iterator[tuple[str, str | Decimal]]:
    """Yields the pointer and the value of each string or number that had to be a copy."""
    verbatim_nodes, parser = constraint.grammar.verbatim, constraint.parser
    if not verbatim_nodes:
        return
    state, parsed_bytes = parser.start, 0
    for value in outline(document):
        if not value.is_scalar:
            continue
        if not (before := parser.parse(state, document[parsed_bytes : value.start])):
            return
        state, parsed_bytes = before, value.start
        if any(slot.node in verbatim_nodes for slot in before.frame.slots):
            try:
                text = document[value.start : value.end]
                copy = json.loads(text, parse_float=Decimal, parse_int=Decimal)
            except ValueError:  # The budget has cut the document inside a number or a literal.
                return
            if isinstance(copy, str | Decimal) and copy != "":
                yield value.pointer, copy
