"""Finds a shortest member of a term, and with that whether the term is empty.

A classic regex needs no search: its shortest member is assembled from those of its parts. A term
with an intersection or a complement is searched by A* over its derivatives, and one that needs a
multiple by arithmetic (`multiples.py`). A search has a limit, and `hit_search_limit` tells a term
that reached it from one that is certainly empty.
"""

from functools import lru_cache
from heapq import heappop, heappush
from itertools import pairwise
from math import inf
from string import ascii_lowercase, ascii_uppercase, digits
from weakref import WeakKeyDictionary, WeakSet

from processors.regex.multiples import MultipleSearch, MultipleTerm
from processors.regex.ranges import UNICODE_END
from processors.regex.terms import (
    NOTHING,
    Both,
    Either,
    Not,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    both,
    per_term,
)

# A search may visit this many derivatives, plus twice as many as the term's minimum length.
MAX_DETOURS = 4000
# `max_completion_length` guesses these where it cannot compute a bound.
_COMPLEMENT_COMPLETION_CHARS = 4
_MULTIPLE_COMPLETION_CHARS = 16

# Among texts of one length, the one with the most ordinary characters wins. In a search's paths,
# ASCII characters are replaced by their ranks in this order, so that paths compare as strings.
_PREFERENCE_ORDER = "".join(
    dict.fromkeys(
        '"' + digits + ascii_lowercase + ascii_uppercase + "".join(map(chr, range(127, -1, -1)))
    )
)
_RANK = {ord(char): rank for rank, char in enumerate(_PREFERENCE_ORDER)}
_UNRANK = dict(enumerate(_PREFERENCE_ORDER))

_shortest_members: WeakKeyDictionary[RegexTerm, str | None] = WeakKeyDictionary()
_fuel_used: WeakKeyDictionary[RegexTerm, int] = WeakKeyDictionary()
_limit_hits: WeakSet[RegexTerm] = WeakSet()


def shortest(term: RegexTerm) -> str | None:
    """Returns a shortest member, or None if there is none or the search hit its limit.

    The choice among equally short members is the same in every process.
    """
    if term not in _shortest_members:
        if term.is_classic:
            _shortest_members[term] = _assemble_shortest(term)
        else:
            _search_and_cache(term)
    return _shortest_members[term]


def fuel_needed(term: RegexTerm) -> int:
    """Returns how many derivatives `shortest` takes for this term with nothing cached.

    The count is the same in every process, so a fuel limit that uses it gives the same masks.
    """
    if term.is_classic:
        return len(term.class_starts)
    if term not in _fuel_used:
        _search_and_cache(term)
    return _fuel_used[term]


def _assemble_shortest(term: RegexTerm) -> str | None:
    """Builds the shortest member of a classic regex from the shortest members of its parts."""
    match term:
        case Seq():
            return "".join(shortest(part) or "" for part in term.parts)
        case Repeat():
            return (shortest(term.inner) or "") * term.low
        case Words():
            texts = [text for text in term.texts if len(text) == term.min_length]
        case Either():
            texts = [
                shortest(part) or "" for part in term.parts if part.min_length == term.min_length
            ]
        case _:
            texts = list(filter(term.matches, map(chr, _class_representatives(term.class_starts))))
    return _best_text(texts)


def _best_text(texts: list[str]) -> str | None:
    return min(texts, key=lambda text: (len(text), text.translate(_RANK)), default=None)


def _search_and_cache(term: RegexTerm) -> None:
    if not term.lowerable and (found := _search_multiples(term)):
        _shortest_members[term], _fuel_used[term] = found
        return
    text, _fuel_used[term] = _search_derivatives(term)
    _shortest_members[term] = text
    if text is None or not term.lowerable:
        return
    # Each suffix of the text is the answer for the derivative before it. That does not hold with
    # multiples, where a derivative may be searched by arithmetic, which breaks ties differently.
    for index, char in enumerate(text, 1):
        term = term.derive(ord(char))
        _shortest_members[term] = text[index:]


def _search_multiples(term: RegexTerm) -> tuple[str | None, int] | None:
    """Searches by arithmetic, and returns a shortest member or None, and the fuel used.

    Returns no such pair unless the term needs a multiple, by itself or in a branch of one union.
    """
    parts = term.parts if isinstance(term, Both) else (term,)
    multiples = [part for part in parts if isinstance(part, MultipleTerm)]
    if multiples:
        chosen = max(multiples, key=lambda multiple: multiple.arguments)
        search = MultipleSearch(chosen, both(*(part for part in parts if part is not chosen)))
        text = search.run()
        if text is None and search.gave_up:
            _limit_hits.add(term)
        return text, search.fuel_used
    unions = [part for part in parts if isinstance(part, Either) and not part.lowerable]
    if len(unions) != 1:
        return None
    others = [part for part in parts if part is not unions[0]]
    branches = [both(branch, *others) for branch in unions[0].parts]
    text = _best_text([text for text in map(shortest, branches) if text is not None])
    if text is None and any(map(hit_search_limit, branches)):
        _limit_hits.add(term)
    return text, sum(map(fuel_needed, branches))


def _search_derivatives(start: RegexTerm) -> tuple[str | None, int]:
    """Searches by A*, and returns a shortest member or None, and the fuel used."""
    # An entry is a lower bound on the whole length, a path of ranks, and the path's derivative.
    frontier = [(start.min_length, "", start)]
    visited: set[RegexTerm] = set()
    derivatives = 0
    while frontier and len(visited) < MAX_DETOURS + 2 * start.min_length:
        _, path, term = heappop(frontier)
        if term.nullable:
            return path.translate(_UNRANK), derivatives
        if term in visited:
            continue
        visited.add(term)
        derivatives += len(term.class_starts) * (len(term.parts) if isinstance(term, Both) else 1)
        reached = {NOTHING}
        for code in _class_representatives(term.class_starts):
            following = term.derive(code)
            if following not in reached and following not in visited:
                reached.add(following)
                longer = path + chr(_RANK.get(code, code))
                heappush(frontier, (len(longer) + following.min_length, longer, following))
    if frontier:
        _limit_hits.add(start)
    return None, derivatives


def hit_search_limit(term: RegexTerm) -> bool:
    """Returns whether `shortest` found nothing only because it reached its limit."""
    return term in _limit_hits


@lru_cache(4096)
def _class_representatives(starts: tuple[int, ...]) -> list[int]:
    """Picks the most ordinary code point of each character class, and sorts them likewise."""

    def rank(code: int) -> int:
        return _RANK.get(code, code)

    classes = pairwise((*starts, UNICODE_END))
    best = (min(range(start, min(end, 128)), key=rank, default=start) for start, end in classes)
    return sorted(best, key=rank)


def is_empty(term: RegexTerm) -> bool:
    """Returns whether no member was found, which may also be because of the search limit."""
    return term is NOTHING or shortest_length(term) == inf


def shortest_length(term: RegexTerm) -> float:
    """Returns the length of a shortest member, or infinity if none was found.

    A term whose members are all very long is not searched, and gets a lower bound.
    """
    if term.is_classic or term.min_length > MAX_DETOURS:
        return term.min_length
    text = shortest(term)
    return inf if text is None else len(text)


@per_term
def max_completion_length(term: RegexTerm) -> int:
    """Returns the most characters that are needed to complete any prefix of a member.

    The result is an upper bound for a classic regex, and an estimate for any other term.
    """
    match term:
        case Seq() if term.is_classic:
            needed = 0
            for part in term.parts:
                needed = max(needed + int(part.min_length), max_completion_length(part))
            return needed
        case Seq() | Both():
            return sum(map(max_completion_length, term.parts))
        case Either():
            return max(map(max_completion_length, term.parts))
        case Repeat():
            per_round = (
                int(term.inner.min_length) if term.is_classic else max_completion_length(term.inner)
            )
            return max_completion_length(term.inner) + max(term.low - 1, 0) * per_round
        case Not():
            return _COMPLEMENT_COMPLETION_CHARS
    return int(
        term.max_length
        if isinstance(term, Words)
        else min(term.max_length, _MULTIPLE_COMPLETION_CHARS)
    )
