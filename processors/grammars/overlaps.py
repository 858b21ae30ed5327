"""What two terms have in common when they read the same text."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from math import inf
from typing import NamedTuple

from processors.regex.charsets import EVERYTHING, common, spans
from processors.regex.terms import (
    NOTHING,
    UNICODE_END,
    Either,
    Ranges,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    either,
    merge,
    per_term,
    repeat,
    seq,
)

MAX_STATES = 5000  # of two terms together. With more, the worst is assumed.
MAX_COUNTED = 64  # a repeat with more rounds is taken to be endless
# For each length in UTF-8: its code points, and how many of them share a first byte.
_FIRST_BYTES = (
    ((0, 0x80), 1),
    ((0x80, 0x800), 1 << 6),
    ((0x800, 0x10000), 1 << 12),
    ((0x10000, UNICODE_END), 1 << 18),
)


class Overlap(NamedTuple):
    """It may overstate, and never understates. The empty text does not count."""

    share_a_text: bool
    then: Ranges  # what the rival can take next, where the term can end


Overlapper = Callable[[RegexTerm, RegexTerm], Overlap]  # `overlap`, with a cache


def overlap(term: RegexTerm, rival: RegexTerm) -> Overlap:
    if isinstance(term, Words) and isinstance(rival, Words):
        lengths = set(map(len, term.texts)) - {0}
        then = (t[n] for t in rival.texts for n in lengths if n < len(t) and t[:n] in term.texts)
        return Overlap(any(term.texts & rival.texts), spans(*then))
    states = _following(_uncounted(term), _uncounted(rival))
    seen = set(states)
    for state in states:
        new = [each for each in _following(*state) if each not in seen]
        states += new
        seen.update(new)
        if len(states) > MAX_STATES:
            return Overlap(True, EVERYTHING)
    rests = {rest for own, rest in states if own.nullable}
    taken = merge(span for rest in rests for span in first_characters(rest))
    return Overlap(any(rest.nullable for rest in rests), taken)


@per_term
def first_characters(term: RegexTerm) -> Ranges:
    return merge(span for ranges in _moves(term).values() for span in ranges)


@per_term
def trailing_run(term: RegexTerm) -> Ranges:
    """Characters that can be added to the end of any of its texts."""
    match term:
        case Seq():
            return trailing_run(term.parts[-1])
        case Either():
            return reduce(common, map(trailing_run, term.parts))
        case Repeat() if term.high == inf:
            moves = _moves(term.inner).items()
            return merge(span for rest, ranges in moves if rest.nullable for span in ranges)
    return ()


def leading_run(term: RegexTerm) -> Ranges:
    """Characters that can be taken off the start of any of its texts."""
    return merge(_moves(term).get(term, ()))


def has_most_letters(ranges: Ranges) -> bool:
    return sum(end - start for start, end in common(ranges, spans("az"))) > 13


def intersect(first: Ranges, second: Ranges) -> bool:
    fewer, more = sorted((first, second), key=len)
    return any(
        (index := bisect_left(more, (end,))) and more[index - 1][1] > start for start, end in fewer
    )


def with_same_first_byte(ranges: Ranges) -> Ranges:
    """The lexer reads bytes, so it cannot tell these apart in time."""
    return merge(
        (max(start // block * block, span[0]), min(-(-end // block) * block, span[1]))
        for span, block in _FIRST_BYTES
        for start, end in common(ranges, (span,))
    )


def _following(term: RegexTerm, rival: RegexTerm) -> list[tuple[RegexTerm, RegexTerm]]:
    """What is left of both, after each character that both can take."""
    if term is rival:
        return [(rest, rest) for rest in _moves(term)]
    fewer, more = sorted((term, rival), key=lambda each: len(each.cuts))
    codes = [*fewer.cuts]
    for start, end in first_characters(fewer):
        codes += more.cuts[bisect_left(more.cuts, start) : bisect_left(more.cuts, end)]
    pairs = dict.fromkeys((term.derive(code), rival.derive(code)) for code in codes)
    return [pair for pair in pairs if NOTHING not in pair]


@per_term
def _moves(term: RegexTerm) -> dict[RegexTerm, list[tuple[int, int]]]:
    moves = defaultdict(list)
    for start, end in pairwise((*term.cuts, UNICODE_END)):
        moves[term.derive(start)].append((start, end))
    moves.pop(NOTHING, None)
    return moves


@per_term
def _uncounted(term: RegexTerm) -> RegexTerm:
    match term:
        case Seq():
            return seq(*map(_uncounted, term.parts))
        case Either():
            return either(*map(_uncounted, term.parts))
        case Repeat():
            high = term.high if term.high <= MAX_COUNTED else inf
            return repeat(_uncounted(term.inner), min(term.low, MAX_COUNTED), high)
    return term
