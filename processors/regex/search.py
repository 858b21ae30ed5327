"""The shortest member of a language."""

from functools import lru_cache
from heapq import heappop, heappush
from math import inf
from string import ascii_lowercase, ascii_uppercase, digits
from weakref import WeakKeyDictionary, WeakSet

from processors.regex.multiples import Multiple, MultipleSearch
from processors.regex.terms import (
    NOTHING,
    UNICODE_END,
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

MAX_DETOURS = 4000  # states that a search may visit beyond those on the shortest path

# Ties go to the most ordinary text. Searches run on text with its ASCII permuted into this order.
_ORDER = "".join(
    dict.fromkeys(
        '"' + digits + ascii_lowercase + ascii_uppercase + "".join(map(chr, range(127, -1, -1)))
    )
)
_RANK = {ord(char): rank for rank, char in enumerate(_ORDER)}
_UNRANK = dict(enumerate(_ORDER))

_known: WeakKeyDictionary[RegexTerm, str | None] = WeakKeyDictionary()
_efforts: WeakKeyDictionary[RegexTerm, int] = WeakKeyDictionary()
_abandoned: WeakSet[RegexTerm] = WeakSet()


def shortest(term: RegexTerm) -> str | None:
    """A shortest member, the same in every process; None if none is found within the limits."""
    if term not in _known:
        if term.plain:
            _known[term] = _assemble(term)
        else:
            _learn(term)
    return _known[term]


def effort(term: RegexTerm) -> int:
    """The derivatives that `shortest` takes with nothing cached: the same in every process."""
    if term.plain:
        return len(term.cuts)
    if term not in _efforts:
        _learn(term)
    return _efforts[term]


def _assemble(term: RegexTerm) -> str | None:
    """With no intersection or complement, the parts' first members make the whole's."""
    match term:
        case Seq():
            return "".join(shortest(part) or "" for part in term.parts)
        case Repeat():
            return (shortest(term.inner) or "") * term.low
        case Words():
            texts = [text for text in term.texts if len(text) == term.least]
        case Either():
            texts = [shortest(part) or "" for part in term.parts if part.least == term.least]
        case _:
            texts = list(filter(term.matches, map(chr, _representatives(term.cuts))))
    return _first(texts)


def _first(texts: list[str]) -> str | None:
    return min(texts, key=lambda text: (len(text), text.translate(_RANK)), default=None)


def _learn(term: RegexTerm) -> None:
    if not term.lowerable and (found := _search_multiples(term)):
        _known[term], _efforts[term] = found
        return
    text, _efforts[term] = _search(term)
    _known[term] = text
    if not term.lowerable:  # a tail may be searched by arithmetic, which breaks ties its own way
        return
    for index, char in enumerate(text or "", 1):  # its tails are answers too
        term = term.derive(ord(char))
        _known[term] = text and text[index:]


def _search_multiples(term: RegexTerm) -> tuple[str | None, int] | None:
    """Like `_search`, for a term that needs a multiple in some branch. None for any other."""
    parts = term.parts if isinstance(term, Both) else (term,)
    multiples = [part for part in parts if isinstance(part, Multiple)]
    if multiples:
        chosen = max(multiples, key=lambda multiple: multiple.arguments)
        search = MultipleSearch(chosen, both(*(part for part in parts if part is not chosen)))
        text = search.run()
        if text is None and search.gave_up:
            _abandoned.add(term)
        return text, search.work
    unions = [part for part in parts if isinstance(part, Either) and not part.lowerable]
    if len(unions) != 1:
        return None
    others = [part for part in parts if part is not unions[0]]
    branches = [both(branch, *others) for branch in unions[0].parts]
    text = _first([text for text in map(shortest, branches) if text is not None])
    if text is None and any(map(was_abandoned, branches)):
        _abandoned.add(term)
    return text, sum(map(effort, branches))


def _search(start: RegexTerm) -> tuple[str | None, int]:
    """A*, with `least` as the estimate."""
    frontier = [(start.least, "", start)]
    visited: set[RegexTerm] = set()
    derivatives = 0
    while frontier and len(visited) < MAX_DETOURS + 2 * start.least:
        _, path, term = heappop(frontier)
        if term.nullable:
            return path.translate(_UNRANK), derivatives
        if term in visited:
            continue
        visited.add(term)
        derivatives += len(term.cuts) * (len(term.parts) if isinstance(term, Both) else 1)
        reached = {NOTHING}
        for code in _representatives(term.cuts):
            following = term.derive(code)
            if following not in reached and following not in visited:
                reached.add(following)
                longer = path + chr(_RANK.get(code, code))
                heappush(frontier, (len(longer) + following.least, longer, following))
    if frontier:
        _abandoned.add(start)
    return None, derivatives


def was_abandoned(term: RegexTerm) -> bool:
    """Whether `shortest` found no member only because it reached its limit."""
    return term in _abandoned


@lru_cache(4096)
def _representatives(cuts: tuple[int, ...]) -> list[int]:
    def rank(code: int) -> int:
        return _RANK.get(code, code)

    spans = zip(cuts, (*cuts[1:], UNICODE_END), strict=True)
    return sorted((min(range(a, min(b, 128)), key=rank, default=a) for a, b in spans), key=rank)


def is_empty(term: RegexTerm) -> bool:
    return term is NOTHING or shortest_length(term) == inf


def shortest_length(term: RegexTerm) -> float:
    """Exact, but for a language of very long strings, where it is a lower bound."""
    if term.plain or term.least > MAX_DETOURS:
        return term.least
    text = shortest(term)
    return inf if text is None else len(text)


@per_term
def reach(term: RegexTerm) -> int:
    """The most characters that any prefix still needs: a bound if it is plain, else an estimate."""
    match term:
        case Seq() if term.plain:
            most = 0
            for part in term.parts:
                most = max(most + int(part.least), reach(part))
            return most
        case Seq() | Both():
            return sum(map(reach, term.parts))
        case Either():
            return max(map(reach, term.parts))
        case Repeat():
            each = int(term.inner.least) if term.plain else reach(term.inner)
            return reach(term.inner) + max(term.low - 1, 0) * each
        case Not():
            return 4
    return int(term.most if isinstance(term, Words) else min(term.most, 16))
