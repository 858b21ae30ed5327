"""Terms and their Brzozowski derivatives. Equal terms are one object, so `is` compares them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, wraps
from itertools import pairwise
from math import inf, prod
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Ranges = tuple[tuple[int, int], ...]  # sorted, disjoint, half-open spans of code points
UNICODE_END = 0x110000
MANY = 1e6  # `volume` saturates here
MAX_COUNTED = 64  # characters: the members of an intersection are counted only if they are short

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
T = TypeVar("T", bound="RegexTerm")
R = TypeVar("R")


def intern(kind: type[T], *arguments: Any) -> T:
    key = kind, kind.identity(*arguments)
    term: T | None = _interned.get(key)
    if term is None:
        term = _interned[key] = kind(*arguments)
        term.arguments = arguments
    return term


def per_term(function: Callable[["RegexTerm"], R]) -> Callable[["RegexTerm"], R]:
    """Keeps the result on the term. An outside cache would keep the terms of a dropped grammar."""
    name = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def remembered(term: "RegexTerm") -> R:
        known: dict[str, R] = term.__dict__
        if name not in known:
            known[name] = function(term)
        return known[name]

    return remembered


class RegexTerm:
    """A set of strings."""

    arguments: tuple[Any, ...]
    nullable = False
    least: float = 0  # no member is shorter
    most: float = inf  # no member is longer
    plain = True  # a classic regex can say it: it has no intersection or complement
    lowerable = True  # llguidance can say it

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        """Its key among the interned terms, which names its parts by `id`.

        A part's derivatives can lead back to the whole, so a key that held one would never expire.
        """
        return arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return intern, (type(self), *self.arguments)

    @cached_property
    def cuts(self) -> tuple[int, ...]:
        """The code points at which the derivative may change."""
        return tuple(sorted({0, *self._cuts()} - {UNICODE_END}))

    @cached_property
    def volume(self) -> float:
        """Roughly how many members there are."""
        return min(self._volume(), MANY)

    @cached_property
    def _derivatives(self) -> list["RegexTerm | None"]:
        return [None] * (len(self.cuts) + 1)

    def derive(self, code: int) -> "RegexTerm":
        """What may follow the code point."""
        index = bisect_right(self.cuts, code)
        term = self._derivatives[index]
        if term is None:
            term = self._derivatives[index] = self._derive(code)
        return term

    def after(self, text: str) -> "RegexTerm":
        term = self
        for char in text:
            term = term.derive(ord(char))
            if term is NOTHING:
                break
        return term

    def matches(self, text: str) -> bool:
        return self.after(text).nullable

    def _cuts(self) -> Iterable[int]:
        raise NotImplementedError

    def _derive(self, code: int) -> "RegexTerm":
        raise NotImplementedError

    def _volume(self) -> float:
        return MANY


class Words(RegexTerm):
    def __init__(self, texts: frozenset[str]) -> None:
        self.texts = texts
        self.nullable = "" in texts
        self.least = min(map(len, texts), default=inf)
        self.most = max(map(len, texts), default=0)

    def matches(self, text: str) -> bool:
        return text in self.texts

    def _cuts(self) -> Iterable[int]:
        return (ord(text[0]) + step for text in self.texts if text for step in (0, 1))

    def _derive(self, code: int) -> RegexTerm:
        char = chr(code)
        return words(text[1:] for text in self.texts if text[:1] == char)

    def _volume(self) -> float:
        return len(self.texts)


class Chars(RegexTerm):
    least = most = 1

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges

    def _cuts(self) -> Iterable[int]:
        return (edge for span in self.ranges for edge in span)

    def _derive(self, code: int) -> RegexTerm:
        index = bisect_right(self.ranges, (code, inf)) - 1
        return EMPTY if index >= 0 and code < self.ranges[index][1] else NOTHING

    def _volume(self) -> float:
        return sum(end - start for start, end in self.ranges)


class Compound(RegexTerm):
    def __init__(self, parts: Iterable[RegexTerm]) -> None:
        self.parts = tuple(parts)
        self.plain = all(part.plain for part in self.parts)
        self.lowerable = all(part.lowerable for part in self.parts)

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        parts = arguments[0]
        if isinstance(parts, RegexTerm):
            return id(parts), arguments[1:]
        return type(parts)(map(id, parts))

    def _cuts(self) -> Iterable[int]:
        return (cut for part in self.parts for cut in part.cuts)


class Seq(Compound):
    def __init__(self, parts: tuple[RegexTerm, ...]) -> None:
        super().__init__(parts)
        self.nullable = all(part.nullable for part in parts)
        self.least = sum(part.least for part in parts)
        self.most = sum(part.most for part in parts)

    def _heads(self) -> Iterable[tuple[int, RegexTerm]]:
        for index, part in enumerate(self.parts):
            yield index, part
            if not part.nullable:
                return

    def _cuts(self) -> Iterable[int]:
        return (cut for _, part in self._heads() for cut in part.cuts)

    def _derive(self, code: int) -> RegexTerm:
        return either(*(seq(part.derive(code), *self.parts[i + 1 :]) for i, part in self._heads()))

    def _volume(self) -> float:
        return prod(float(part.volume) for part in self.parts)


class Either(Compound):
    def __init__(self, parts: frozenset[RegexTerm]) -> None:
        super().__init__(parts)
        self.nullable = any(part.nullable for part in parts)
        self.least = min(part.least for part in parts)
        self.most = max(part.most for part in parts)

    def _derive(self, code: int) -> RegexTerm:
        return either(*(part.derive(code) for part in self.parts))

    def _volume(self) -> float:
        return sum(part.volume for part in self.parts)


class Both(Compound):
    def __init__(self, parts: frozenset[RegexTerm]) -> None:
        super().__init__(parts)
        self._intersections: dict[tuple[RegexTerm, ...], RegexTerm] = {}
        self.plain = False
        self.nullable = all(part.nullable for part in parts)
        self.least = max(part.least for part in parts)
        self.most = min(part.most for part in parts)

    def _derive(self, code: int) -> RegexTerm:
        parts = []
        for part in self.parts:
            if (following := part.derive(code)) is NOTHING:
                return NOTHING
            parts.append(following)
        key = tuple(parts)  # most of the cuts are one part's alone, and change nothing
        if key not in self._intersections:
            self._intersections[key] = both(*parts)
        return self._intersections[key]

    def _volume(self) -> float:
        bound = min(part.volume for part in self.parts)
        return bound if bound < MANY or self.most > MAX_COUNTED else self._counted()

    def _counted(self) -> float:
        """Large parts can have little in common, as the bounds on an integer do."""
        total, visits = 0, 0
        paths: dict[RegexTerm, int] = {self: 1}
        while paths:
            visits += len(paths)
            if visits > 8 * MAX_COUNTED or total + sum(paths.values()) >= MANY:
                return MANY
            longer: Counter[RegexTerm] = Counter()
            for term, count in paths.items():
                total += count * term.nullable
                for start, end in pairwise((*term.cuts, UNICODE_END)):
                    longer[term.derive(start)] += count * (end - start)
            del longer[NOTHING]
            paths = longer
        return total


class Not(Compound):
    def __init__(self, inner: RegexTerm) -> None:
        super().__init__([inner])
        self.inner, self.plain, self.nullable = inner, False, not inner.nullable

    def _derive(self, code: int) -> RegexTerm:
        return other_than(self.inner.derive(code))


class Repeat(Compound):
    def __init__(self, inner: RegexTerm, low: int, high: float) -> None:
        super().__init__([inner])
        self.inner, self.low, self.high = inner, low, high
        self.nullable = low == 0
        self.least, self.most = low * inner.least, high * inner.most

    def _derive(self, code: int) -> RegexTerm:
        rest = repeat(self.inner, max(self.low - 1, 0), self.high - 1)
        return seq(self.inner.derive(code), rest)

    def _volume(self) -> float:
        return float(self.inner.volume ** min(self.high, 20) + self.high - self.low)


def words(texts: Iterable[str]) -> RegexTerm:
    return intern(Words, frozenset(texts))


def word(text: str) -> RegexTerm:
    return words((text,))


NOTHING = words(())
EMPTY = word("")
ANYTHING: RegexTerm = intern(Not, NOTHING)


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return tuple(merged)


def invert(ranges: Iterable[tuple[int, int]]) -> Ranges:
    edges = [0, *(edge for span in merge(ranges) for edge in span), UNICODE_END]
    return merge(zip(edges[::2], edges[1::2], strict=True))


def chars(ranges: Iterable[tuple[int, int]]) -> RegexTerm:
    """One code point of `ranges`. Surrogates are not text, and are left out."""
    kept = invert([*invert(ranges), (0xD800, 0xE000)])
    return intern(Chars, kept) if kept else NOTHING


def seq(*terms: RegexTerm) -> RegexTerm:
    parts: list[RegexTerm] = []
    for term in terms:
        if term is NOTHING:
            return NOTHING
        if term is not EMPTY:
            parts += term.parts if isinstance(term, Seq) else (term,)
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    return intern(Seq, tuple(parts))


def either(*terms: RegexTerm) -> RegexTerm:
    parts = _flatten(Either, terms) - {NOTHING}
    if ANYTHING in parts:
        return ANYTHING
    finite = [part for part in parts if isinstance(part, Words)]
    if len(finite) > 1:
        parts = parts.difference(finite) | {words(text for part in finite for text in part.texts)}
    if len(parts) < 2:
        return parts.pop() if parts else NOTHING
    return intern(Either, frozenset(parts))


def both(*terms: RegexTerm) -> RegexTerm:
    parts = _flatten(Both, terms) - {ANYTHING}
    if len(parts) < 2:
        return parts.pop() if parts else ANYTHING
    for part in parts:
        if isinstance(part, Words):
            return words(text for text in part.texts if all(p.matches(text) for p in parts))
        if isinstance(part, Not) and part.inner in parts:
            return NOTHING
    term = intern(Both, frozenset(parts))
    return term if term.least <= term.most else NOTHING


def other_than(term: RegexTerm) -> RegexTerm:
    return term.inner if isinstance(term, Not) else intern(Not, term)


def repeat(term: RegexTerm, low: int = 0, high: float = inf) -> RegexTerm:
    low = 0 if term.nullable else low
    if low > high or (term is NOTHING and low):
        return NOTHING
    if high == 0 or term is NOTHING or term.most == 0:
        return EMPTY
    return term if low == high == 1 else intern(Repeat, term, low, high)


def optional(term: RegexTerm) -> RegexTerm:
    return repeat(term, 0, 1)


def _flatten(kind: type[Compound], terms: Iterable[RegexTerm]) -> set[RegexTerm]:
    parts: set[RegexTerm] = set()
    for term in terms:
        parts.update(term.parts if isinstance(term, kind) else (term,))
    return parts
