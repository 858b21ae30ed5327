"""Compares two regex terms as a lexer sees them, when both read the same text."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from math import inf
from typing import NamedTuple

from processors.regex.ranges import EVERYTHING, UNICODE_END, Ranges, common, merge, spans
from processors.regex.terms import (
    NOTHING,
    Either,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    either,
    per_term,
    repeat,
    seq,
)

MAX_STATES = 5000  # If two terms have more pairs of states, they are taken to overlap fully.
MAX_COUNTED_REPEATS = 64  # A repeat with a higher bound is taken to be unbounded.
# For each length in UTF-8: its code points, and how many of them share a first byte.
_FIRST_BYTES = (
    ((0, 0x80), 1),
    ((0x80, 0x800), 1 << 6),
    ((0x800, 0x10000), 1 << 12),
    ((0x10000, UNICODE_END), 1 << 18),
)


class Overlap(NamedTuple):
    """How a term overlaps a rival, on texts that are not empty. It errs towards more overlap."""

    share_a_text: bool
    continuations: Ranges  # the characters that the rival can take next, where the term can end


Overlapper = Callable[[RegexTerm, RegexTerm], Overlap]  # `overlap`, with a cache


def overlap(term: RegexTerm, rival: RegexTerm) -> Overlap:
    if isinstance(term, Words) and isinstance(rival, Words):
        lengths = set(map(len, term.texts)) - {0}
        continuations = (
            text[length]
            for text in rival.texts
            for length in lengths
            if length < len(text) and text[:length] in term.texts
        )
        return Overlap(any(term.texts & rival.texts), spans(*continuations))
    states = _next_pairs(_without_large_bounds(term), _without_large_bounds(rival))
    seen = set(states)
    for state in states:
        new = [each for each in _next_pairs(*state) if each not in seen]
        states += new
        seen.update(new)
        if len(states) > MAX_STATES:
            return Overlap(True, EVERYTHING)
    derivatives = {derivative for own, derivative in states if own.nullable}
    next_characters = merge(
        span for derivative in derivatives for span in first_characters(derivative)
    )
    return Overlap(any(derivative.nullable for derivative in derivatives), next_characters)


@per_term
def first_characters(term: RegexTerm) -> Ranges:
    return merge(span for ranges in _transitions(term).values() for span in ranges)


@per_term
def trailing_run(term: RegexTerm) -> Ranges:
    """Returns characters that can be appended to any text of the term, which still matches."""
    match term:
        case Seq():
            return trailing_run(term.parts[-1])
        case Either():
            return reduce(common, map(trailing_run, term.parts))
        case Repeat() if term.high == inf:
            transitions = _transitions(term.inner).items()
            return merge(
                span for derivative, ranges in transitions if derivative.nullable for span in ranges
            )
    return ()


def leading_run(term: RegexTerm) -> Ranges:
    """Returns characters that can be taken off the start of any text, which still matches."""
    return merge(_transitions(term).get(term, ()))


def has_most_letters(ranges: Ranges) -> bool:
    """Whether the ranges hold more than half of a to z, which is a sign of free text."""
    return sum(end - start for start, end in common(ranges, spans("az"))) > 13


def intersect(first: Ranges, second: Ranges) -> bool:
    fewer, more = sorted((first, second), key=len)
    for start, end in fewer:
        starting_before_end = bisect_left(more, (end,))
        if starting_before_end and more[starting_before_end - 1][1] > start:
            return True
    return False


def with_same_first_byte(ranges: Ranges) -> Ranges:
    """Adds the characters with the same first byte in UTF-8: the lexer decides at that byte."""
    return merge(
        (max(start // block * block, span[0]), min(-(-end // block) * block, span[1]))
        for span, block in _FIRST_BYTES
        for start, end in common(ranges, (span,))
    )


def _next_pairs(term: RegexTerm, rival: RegexTerm) -> list[tuple[RegexTerm, RegexTerm]]:
    """Returns the derivatives of both terms, for each character that both can take."""
    if term is rival:
        return [(derivative, derivative) for derivative in _transitions(term)]
    fewer, more = sorted((term, rival), key=lambda each: len(each.class_starts))
    codes = [*fewer.class_starts]
    for start, end in first_characters(fewer):
        codes += more.class_starts[
            bisect_left(more.class_starts, start) : bisect_left(more.class_starts, end)
        ]
    pairs = dict.fromkeys((term.derive(code), rival.derive(code)) for code in codes)
    return [pair for pair in pairs if NOTHING not in pair]


@per_term
def _transitions(term: RegexTerm) -> dict[RegexTerm, list[tuple[int, int]]]:
    """Maps each derivative of the term to the ranges of characters that lead to it."""
    transitions = defaultdict(list)
    for start, end in pairwise((*term.class_starts, UNICODE_END)):
        transitions[term.derive(start)].append((start, end))
    transitions.pop(NOTHING, None)
    return transitions


@per_term
def _without_large_bounds(term: RegexTerm) -> RegexTerm:
    match term:
        case Seq():
            return seq(*map(_without_large_bounds, term.parts))
        case Either():
            return either(*map(_without_large_bounds, term.parts))
        case Repeat():
            high = term.high if term.high <= MAX_COUNTED_REPEATS else inf
            return repeat(
                _without_large_bounds(term.inner), min(term.low, MAX_COUNTED_REPEATS), high
            )
    return term
