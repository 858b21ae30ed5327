"""The shortest member of a language."""

from functools import lru_cache
from heapq import heappop, heappush
from math import inf
from string import ascii_lowercase, ascii_uppercase, digits
from weakref import WeakKeyDictionary, WeakSet

from processors.regex.terms import (
    NOTHING,
    UNICODE_END,
    Both,
    Either,
    Not,
    Repeat,
    Seq,
    Term,
    Words,
)

MAX_DETOURS = 4000  # states that a search may visit beyond those on the shortest path

# Ties go to the most ordinary text. Searches run on text with its ASCII permuted into this order.
_ORDER = "".join(
    dict.fromkeys(
        '"' + digits + ascii_lowercase + ascii_uppercase + "".join(map(chr, range(127, -1, -1)))
    )
)
_RANK = {ord(char): rank for rank, char in enumerate(_ORDER)}
_UNRANK = dict(enumerate(_ORDER))

_known: WeakKeyDictionary[Term, str | None] = WeakKeyDictionary()
_abandoned: WeakSet[Term] = WeakSet()


def shortest(term: Term) -> str | None:
    """The first of the shortest members; None if there is none, or none within MAX_DETOURS."""
    if isinstance(term, Words):
        return min(term.texts, key=lambda text: (len(text), text.translate(_RANK)), default=None)
    if term not in _known:
        _known[term] = text = _search(term)
        step = term
        for index, char in enumerate(text or "", 1):  # its tails are answers too
            step = step.derive(ord(char))
            _known[step] = text and text[index:]
    return _known[term]


def _search(start: Term) -> str | None:
    """A*, with `least` as the estimate."""
    frontier = [(start.least, "", start)]
    visited: set[Term] = set()
    while frontier and len(visited) < MAX_DETOURS + 2 * start.least:
        _, path, term = heappop(frontier)
        if term.nullable:
            return path.translate(_UNRANK)
        if term in visited:
            continue
        visited.add(term)
        reached = {NOTHING}
        for code in _representatives(term.cuts):
            following = term.derive(code)
            if following not in reached and following not in visited:
                reached.add(following)
                longer = path + chr(_RANK.get(code, code))
                heappush(frontier, (len(longer) + following.least, longer, following))
    if frontier:
        _abandoned.add(start)
    return None


def was_abandoned(term: Term) -> bool:
    """Whether `shortest` found no member only because it reached its limit."""
    return term in _abandoned


@lru_cache(4096)
def _representatives(cuts: tuple[int, ...]) -> list[int]:
    def rank(code: int) -> int:
        return _RANK.get(code, code)

    spans = zip(cuts, (*cuts[1:], UNICODE_END), strict=True)
    return sorted((min(range(a, min(b, 128)), key=rank, default=a) for a, b in spans), key=rank)


def is_empty(term: Term) -> bool:
    return term is NOTHING or shortest_length(term) == inf


def shortest_length(term: Term) -> float:
    """Exact, but for a language of very long strings, where it is a lower bound."""
    if term.plain or term.least > MAX_DETOURS:
        return term.least
    text = shortest(term)
    return inf if text is None else len(text)


def reach(term: Term) -> int:
    """A generous estimate of the most characters that any prefix still needs."""
    match term:
        case Seq() | Both():
            return sum(map(reach, term.parts))
        case Either():
            return max(map(reach, term.parts))
        case Repeat():
            return max(term.low, 1) * reach(term.inner)
        case Not():
            return 4
    return int(term.most if isinstance(term, Words) else min(term.most, 16))
