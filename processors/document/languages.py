"""What guards and endings ask of a term: how many values it has left, and which."""

from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, pairwise
from math import inf
from threading import Lock

from processors.regex import search
from processors.regex.patterns import exactly
from processors.regex.terms import (
    ANYTHING,
    MANY,
    NOTHING,
    UNICODE_END,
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

IN_FREE_STRING = STRING.after('"')  # what is left of any string at all, between two characters

BEAM = 6  # derivatives that `variety` follows at each length
MAX_EXTRA_LENGTH = 12  # beyond the shortest member, up to which it counts
USUAL_SIZE = 30  # of an intersection, in parts
USUAL_MULTIPLE_SIZE = 8  # its derivatives are seldom met twice, so each is worked out anew
MAX_EXPLORED = 48  # derivatives that `is_endless` looks at

# Of a number's many spellings, the canonical one. Other scalars pass.
_ONE_SPELLING = either(
    exactly(r"-?(0|[1-9]\d*)\.\d*[1-9]|0|-?[1-9]\d*"), seq(exactly(r'["tfn]'), ANYTHING)
)
_listing = Lock()  # terms are shared by the threads that build grammars


def in_one_spelling(rest: RegexTerm, text: bytes) -> RegexTerm:
    """The part of `rest` that takes `text` to a string, a literal or a canonical number."""
    if text.startswith(b'"') or not (text or can_be_number(rest)):
        return rest
    spelling, narrowed = _ONE_SPELLING.after(text.decode()), _narrowings(rest)
    if spelling not in narrowed:
        narrowed[spelling] = both(rest, spelling)
    return narrowed[spelling]


@per_term
def _narrowings(_: RegexTerm) -> dict[RegexTerm, RegexTerm]:
    """Keeps them alive for as long as the term, and with them all that is known about them."""
    return {}


@per_term
def can_be_number(term: RegexTerm) -> bool:
    return any(term.derive(code) is not NOTHING for code in b"-0123456789")


@per_term
def variety(term: RegexTerm) -> float:
    """It has at least so many members without a backslash, and so as many different strings."""
    if isinstance(term, Words):
        return len(term.texts)
    total, paths = 0, Counter({term: 1})
    for _ in range(min(int(term.least), search.MAX_DETOURS) + MAX_EXTRA_LENGTH):
        longer: Counter[RegexTerm] = Counter()
        for rest, ways in paths.items():
            for start, end in pairwise((*rest.cuts, UNICODE_END)):
                if width := end - start - (start <= BACKSLASH < end):
                    longer[rest.derive(start)] += ways * width
        del longer[NOTHING]
        total += sum(ways for rest, ways in longer.items() if rest.nullable)
        if total >= MANY or not longer:
            break
        best = sorted(longer.items(), key=lambda each: (each[0].least, -each[1]))[:BEAM]
        paths = Counter(dict(best))
    return min(total, MANY)


def scalar_variety(term: RegexTerm) -> float:
    """A whole scalar has at least so many different values."""
    return MANY if is_endless(term.after('"')) else variety(in_one_spelling(term, b""))


def is_free(rest: RegexTerm) -> bool:
    """Whether a string can go on in any way at all, and end as any but a few listed ones."""
    return _without_exceptions(rest) is IN_FREE_STRING


@per_term
def _without_exceptions(term: RegexTerm) -> RegexTerm:
    if not isinstance(term, Both):
        return term
    return both(*(p for p in term.parts if not (isinstance(p, Not) and isinstance(p.inner, Words))))


@per_term
def is_endless(rest: RegexTerm) -> bool:
    """Whether a string, however it goes on in `rest`, has infinitely many ways to end."""
    found = [_without_exceptions(rest)]
    for term in found:
        if not term.plain or term.most < inf or len(found) > MAX_EXPLORED:
            return False
        found += [each for each in _open_derivatives(term) if each not in found]
    return True


def stays_plentiful(rest: RegexTerm, length: int) -> bool:
    """Whether a string in `rest` has very many ways to end after any `length` more characters."""
    found, level = {rest}, [rest]
    for _ in range(length):
        following = dict.fromkeys(each for term in level for each in _open_derivatives(term))
        level = [each for each in following if each not in found]
        found.update(level)
        if len(found) > MAX_EXPLORED:
            return False
    return all(variety(term) >= MANY for term in found)


@per_term
def _open_derivatives(rest: RegexTerm) -> list[RegexTerm]:
    """Those in which the string has neither failed nor closed."""
    return [each for each in dict.fromkeys(map(rest.derive, rest.cuts)) if each.most]


@per_term
def weight(term: RegexTerm) -> float:
    """How much more its search costs than `search.effort` says, for the size of its parts."""
    return max(_size(term) / (USUAL_SIZE if term.lowerable else USUAL_MULTIPLE_SIZE), 1)


@per_term
def _size(term: RegexTerm) -> int:
    """The parts that a derivative visits."""
    if isinstance(term, Seq):
        return 1 + _size(term.parts[0])
    return 1 + sum(map(_size, term.parts)) if isinstance(term, Compound) else 1


def member(term: RegexTerm, index: int) -> str | None:
    """Counting from the shortest; None past the last. Each is searched for only once."""
    found, others = _members(term)
    if index >= len(found):
        with _listing:
            while index >= len(found) and (text := next(others, None)) is not None:
                found.append(text)
    return found[index] if index < len(found) else None


@per_term
def _members(term: RegexTerm) -> tuple[list[str], Iterator[str]]:
    first = search.shortest(term)
    if first is None:
        return [], iter(())
    if isinstance(term, Words):
        return [first], iter(sorted(term.texts - {first}, key=lambda text: (len(text), text)))
    return [first], (text for text in _by_length(term) if text != first)


def _by_length(term: RegexTerm) -> Iterator[str]:
    """Best first, and the deepest of equals first. An entry stands for a span of characters."""
    frontier: list[tuple[float, int, int, str, int, int, RegexTerm]] = []
    arrival = count()

    def expand(text: str, rest: RegexTerm) -> None:
        for start, end in pairwise((*rest.cuts, UNICODE_END)):
            if (following := rest.derive(start)) is not NOTHING:
                push(len(text) + 1 + following.least, text, start, end, following)

    def push(length: float, text: str, start: int, end: int, rest: RegexTerm) -> None:
        heappush(frontier, (length, -len(text), next(arrival), text, start, end, rest))

    if term.nullable:
        yield ""
    expand("", term)
    while frontier:
        length, _, _, text, start, end, rest = heappop(frontier)
        true_length = len(text) + 1 + search.shortest_length(rest)
        if true_length > length:
            if true_length < inf:
                push(true_length, text, start, end, rest)
            continue
        if start + 1 < end:
            push(length, text, start + 1, end, rest)
        if rest.nullable:
            yield text + chr(start)
        expand(text + chr(start), rest)
