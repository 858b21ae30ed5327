"""Joins the documents that were read from a text's overlapping parts into one.

A *reading* is what one part gave for a value. Objects are joined key by key. Lists are put end to
end, except that two items which were read from the same place are readings of one item.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

from deployments.jobs.batch.errors import printable_excerpt
from deployments.jobs.extract.parts import Span
from deployments.jobs.extract.values import Value
from deployments.jobs.tables import cell_text, encode_json


def merge_documents(documents: list[Value], validator: Any) -> Value:
    """Joins the parts' documents, and marks for review what then breaks the user's schema."""
    merged = _merge(documents)
    for value, keyword in _violations(merged, validator):
        if keyword == "uniqueItems":
            first_items: dict[bytes, Value] = {}
            for item in value.content:
                first_items.setdefault(encode_json(item.plain()), item)
            value.content = list(first_items.values())
    for value, keyword in _violations(merged, validator):
        value.review_reasons.append(f"the joined parts break the schema's '{keyword}'")
    return merged


def _violations(document: Value, validator: Any) -> list[tuple[Value, str]]:
    violations = []
    for error in validator.iter_errors(document.plain()):
        value = document
        for step in error.instance_path:
            value = value.content[str(step) if isinstance(value.content, dict) else step]
        violations.append((value, str(error.schema_path[-1]) if error.schema_path else "false"))
    return violations


def _merge(readings: list[Value]) -> Value:
    found = [each for each in readings if each.content not in (None, "")]
    if not found:
        # The text lacks the value only if every part does, so the least sure part counts.
        return min(readings, key=lambda each: each.confidence or 0)
    if len(found) == 1:
        return found[0]
    content: dict[str, Value] | list[Value]
    if all(isinstance(each.content, dict) for each in found):
        keys = dict.fromkeys(key for each in found for key in each.content)
        content = {
            key: _merge([each.content[key] for each in found if key in each.content])
            for key in keys
        }
    elif all(isinstance(each.content, list) for each in found):
        content = _join_lists(found)
    else:
        return _choose(found)
    reasons = dict.fromkeys(reason for each in found for reason in each.review_reasons)
    part = Span(found[0].part.start, found[-1].part.end)
    return Value(content, part, review_reasons=list(reasons))


def _choose(readings: list[Value]) -> Value:
    """Picks the reading with the highest confidence, and names the others if they differ."""
    whole = [each for each in readings if not any(_is_cut_from(each, other) for other in readings)]
    best = max(whole, key=lambda each: each.confidence or 0)
    rivals = dict.fromkeys(
        cell_text(each.plain()) for each in whole if each.plain() != best.plain()
    )
    if not rivals:
        return best
    reason = f"parts disagree (also read: {printable_excerpt(' | '.join(rivals))})"
    return replace(best, review_reasons=[*best.review_reasons, reason])


def _is_cut_from(reading: Value, other: Value) -> bool:
    """Says whether `reading` is a piece of `other`, the rest of which its part could not see."""
    if not (reading.place and other.place):
        return False
    return _contains(other.place, reading.place) and not _contains(reading.part, other.place)


def _contains(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _join_lists(lists: list[Value]) -> list[Value]:
    readings_by_item: list[list[Value]] = []
    # For each list so far, where its items are in `readings_by_item`.
    earlier_lists: list[tuple[Value, list[int]]] = []
    for current in lists:
        positions: dict[int, int] = {}
        for earlier, earlier_positions in reversed(earlier_lists):
            if earlier.part.end > current.part.start:
                for new, old in _match_items(earlier, current).items():
                    if earlier_positions[old] not in positions.values():
                        positions.setdefault(new, earlier_positions[old])
        for index, item in enumerate(current.content):
            if index not in positions:
                positions[index] = len(readings_by_item)
                readings_by_item.append([])
            readings_by_item[positions[index]].append(item)
        earlier_lists.append((current, [position for _, position in sorted(positions.items())]))
    return [_merge(readings) for readings in readings_by_item]


def _match_items(earlier: Value, later: Value) -> dict[int, int]:
    """Maps the index of each item of `later` that `earlier` has too to its index there.

    Two items are one if, within the text that both parts saw, they share at least half of the
    characters that the shorter one was read from. That finds an item that a part's edge cut, or
    that one part misread, and it keeps equal items from different places apart.
    """
    overlap = Span(max(earlier.part.start, later.part.start), min(earlier.part.end, later.part.end))
    earlier_owners, later_owners = (_owners(each.content, overlap) for each in (earlier, later))
    earlier_sizes, later_sizes = Counter(earlier_owners.values()), Counter(later_owners.values())
    shared_sizes = Counter(
        (owner, earlier_owners[offset])
        for offset, owner in later_owners.items()
        if offset in earlier_owners
    )
    matches: dict[int, int] = {}
    for (new, old), size in shared_sizes.most_common():
        is_free = new not in matches and old not in matches.values()
        if is_free and 2 * size >= min(later_sizes[new], earlier_sizes[old]):
            matches[new] = old
    # Items with no place at all can be told apart only by their values.
    unplaced = [old for old, item in enumerate(earlier.content) if not _places(item)]
    for new, item in enumerate(later.content):
        equal = [old for old in unplaced if earlier.content[old].plain() == item.plain()]
        if equal and not _places(item):
            matches[new] = equal[0]
            unplaced.remove(equal[0])
            later.review_reasons.append("equal items with no place were taken for one")
    return matches


def _owners(items: list[Value], within: Span) -> dict[int, int]:
    """Maps each offset in a span to the index of the only item that was read from it.

    An offset that several items share, such as a heading's, does not tell them apart.
    """
    indices_by_offset: dict[int, set[int]] = {}
    for index, item in enumerate(items):
        for place in _places(item):
            for offset in range(max(place.start, within.start), min(place.end, within.end)):
                indices_by_offset.setdefault(offset, set()).add(index)
    return {offset: each.pop() for offset, each in indices_by_offset.items() if len(each) == 1}


def _places(item: Value) -> list[Span]:
    return [value.place for _, value in item.walk() if value.place]
