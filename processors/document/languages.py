"""Counts and lists the members of a regex, for the guards and the search for endings."""

from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, pairwise
from math import inf
from threading import Lock

from processors.document.spelling import NUMBER_STARTS
from processors.regex import search
from processors.regex.patterns import exactly
from processors.regex.ranges import UNICODE_END
from processors.regex.terms import (
    ANYTHING,
    CARDINALITY_CAP,
    NOTHING,
    Both,
    Compound,
    Not,
    RegexTerm,
    Seq,
    Words,
    both,
    either,
    per_term,
    seq,
)
from processors.schema.scalars.strings import STRING
from processors.tokens.quotes import BACKSLASH

# The derivative of an unconstrained string, anywhere between two of its characters.
IN_FREE_STRING = STRING.after('"')

BEAM_WIDTH = 6  # `min_cardinality` follows this many derivatives at each length.
MAX_EXTRA_CHARS = 12  # It counts members up to this much longer than the shortest.
TYPICAL_PARTS = 30  # the size of an intersection for which `search.effort` is calibrated
# The same for a `multipleOf`. Its derivatives seldom recur, so each is computed afresh.
TYPICAL_MULTIPLE_OF_PARTS = 8
MAX_EXPLORED_DERIVATIVES = 48  # `stays_infinite` and `stays_large` give up after this many.

# Matches a number only in its canonical spelling, and any string or literal.
_CANONICAL_SCALAR = either(
    exactly(r"-?(0|[1-9]\d*)\.\d*[1-9]|0|-?[1-9]\d*"), seq(exactly(r'["tfn]'), ANYTHING)
)
_members_lock = Lock()  # The threads that build grammars share their regexes.


def in_one_spelling(derivative: RegexTerm, text: bytes) -> RegexTerm:
    """Narrows `derivative`, which follows `text`, so that each number has only one spelling."""
    if text.startswith(b'"') or not (text or can_be_number(derivative)):
        return derivative
    spelling, narrowed = _CANONICAL_SCALAR.after(text.decode()), _spelling_cache(derivative)
    if spelling not in narrowed:
        narrowed[spelling] = both(derivative, spelling)
    return narrowed[spelling]


@per_term
def _spelling_cache(_: RegexTerm) -> dict[RegexTerm, RegexTerm]:
    """Keeps a regex's narrowed forms, and what is cached on them, for as long as it lives."""
    return {}


@per_term
def can_be_number(term: RegexTerm) -> bool:
    return any(term.derive(code) is not NOTHING for code in NUMBER_STARTS)


@per_term
def min_cardinality(term: RegexTerm) -> float:
    """A lower bound on the number of members, which is at most MANY.

    It counts only members without a backslash, so that no two of them spell the same string.
    """
    if isinstance(term, Words):
        return len(term.texts)
    total, paths = 0, Counter({term: 1})
    for _ in range(min(int(term.min_length), search.MAX_DETOURS) + MAX_EXTRA_CHARS):
        longer: Counter[RegexTerm] = Counter()
        for derivative, ways in paths.items():
            for start, end in pairwise((*derivative.class_starts, UNICODE_END)):
                width = end - start - 1 if start <= BACKSLASH < end else end - start
                if width:
                    longer[derivative.derive(start)] += ways * width
        del longer[NOTHING]
        total += sum(ways for derivative, ways in longer.items() if derivative.nullable)
        if total >= CARDINALITY_CAP or not longer:
            break
        best = sorted(longer.items(), key=lambda each: (each[0].min_length, -each[1]))[:BEAM_WIDTH]
        paths = Counter(dict(best))
    return min(total, CARDINALITY_CAP)


def min_scalar_cardinality(term: RegexTerm) -> float:
    """A lower bound on the number of different values that a whole scalar's regex allows."""
    return (
        CARDINALITY_CAP
        if stays_infinite(term.after('"'))
        else min_cardinality(in_one_spelling(term, b""))
    )


def is_free(derivative: RegexTerm) -> bool:
    """Whether a string may go on in any way, and end as any string but a few listed ones."""
    return _without_exceptions(derivative) is IN_FREE_STRING


@per_term
def _without_exceptions(term: RegexTerm) -> RegexTerm:
    """Drops the parts of an intersection that only exclude a finite list of strings."""
    if not isinstance(term, Both):
        return term
    return both(*(p for p in term.parts if not (isinstance(p, Not) and isinstance(p.inner, Words))))


@per_term
def stays_infinite(derivative: RegexTerm) -> bool:
    """Whether a string has infinitely many ways to end, however it goes on in `derivative`."""
    found = [_without_exceptions(derivative)]
    for term in found:
        if not term.is_classic or term.max_length < inf or len(found) > MAX_EXPLORED_DERIVATIVES:
            return False
        found += [each for each in _open_derivatives(term) if each not in found]
    return True


def stays_large(derivative: RegexTerm, length: int) -> bool:
    """Whether a string has at least MANY ways to end after up to `length` more characters."""
    found, level = {derivative}, [derivative]
    for _ in range(length):
        following = dict.fromkeys(each for term in level for each in _open_derivatives(term))
        level = [each for each in following if each not in found]
        found.update(level)
        if len(found) > MAX_EXPLORED_DERIVATIVES:
            return False
    return all(min_cardinality(term) >= CARDINALITY_CAP for term in found)


@per_term
def _open_derivatives(derivative: RegexTerm) -> list[RegexTerm]:
    """The derivatives by one character in which the string has neither failed nor closed."""
    return [
        each
        for each in dict.fromkeys(map(derivative.derive, derivative.class_starts))
        if each.max_length
    ]


@per_term
def derivative_cost(term: RegexTerm) -> float:
    """The factor by which a large regex makes a search cost more than `search.effort` says."""
    typical_parts = TYPICAL_PARTS if term.lowerable else TYPICAL_MULTIPLE_OF_PARTS
    return max(_part_count(term) / typical_parts, 1)


@per_term
def _part_count(term: RegexTerm) -> int:
    """How many of the regex's parts are visited to compute a derivative."""
    if isinstance(term, Seq):
        return 1 + _part_count(term.parts[0])
    return 1 + sum(map(_part_count, term.parts)) if isinstance(term, Compound) else 1


def member(term: RegexTerm, index: int) -> str | None:
    """The regex's member at `index`, counting from the shortest. None if it has too few."""
    found, others = _member_cache(term)
    if index >= len(found):
        with _members_lock:
            while index >= len(found) and (text := next(others, None)) is not None:
                found.append(text)
    return found[index] if index < len(found) else None


@per_term
def _member_cache(term: RegexTerm) -> tuple[list[str], Iterator[str]]:
    """The members that have been found so far, and an iterator over the others."""
    first = search.shortest(term)
    if first is None:
        return [], iter(())
    if isinstance(term, Words):
        return [first], iter(sorted(term.texts - {first}, key=lambda text: (len(text), text)))
    return [first], (text for text in _members_by_length(term) if text != first)


def _members_by_length(term: RegexTerm) -> Iterator[str]:
    """Lists the members by a best-first search. Of equally short paths, it takes the deepest.

    An entry of the frontier stands for a text followed by any character from a span.
    """
    frontier: list[tuple[float, int, int, str, int, int, RegexTerm]] = []
    arrival = count()

    def expand(text: str, derivative: RegexTerm) -> None:
        for start, end in pairwise((*derivative.class_starts, UNICODE_END)):
            if (following := derivative.derive(start)) is not NOTHING:
                push(len(text) + 1 + following.min_length, text, start, end, following)

    def push(length: float, text: str, start: int, end: int, derivative: RegexTerm) -> None:
        heappush(frontier, (length, -len(text), next(arrival), text, start, end, derivative))

    if term.nullable:
        yield ""
    expand("", term)
    while frontier:
        length, _, _, text, start, end, derivative = heappop(frontier)
        true_length = len(text) + 1 + search.shortest_length(derivative)
        if true_length > length:
            if true_length < inf:
                push(true_length, text, start, end, derivative)
            continue
        if start + 1 < end:
            push(length, text, start + 1, end, derivative)
        if derivative.nullable:
            yield text + chr(start)
        expand(text + chr(start), derivative)
