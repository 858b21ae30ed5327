"""Regular expressions as immutable *terms*, which are matched by Brzozowski derivatives.

A term stands for a set of strings, its *members*. Its derivative by a character is the term for
what may follow that character: the derivative of `ab|ac|d` by "a" is `b|c`, and by "x" it is
NOTHING. A text matches if the term that is left after its last character is *nullable*, which
means that it has the empty string as a member.

Build terms with the functions at the end of this file, which simplify and intern them. Equal terms
are then one object, so `is` compares them.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, wraps
from itertools import pairwise
from math import inf, prod
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from processors.regex.ranges import (
    EVERYTHING,
    UNICODE_END,
    Ranges,
    without_surrogates,
)

CARDINALITY_CAP = 1e6  # Counts of a term's members saturate at this value.
# The members of an intersection are counted only if none can be longer than this.
_MAX_COUNTED_CHARS = 64
_MAX_COUNTING_VISITS = 8 * _MAX_COUNTED_CHARS  # derivatives that one such count may visit

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
T = TypeVar("T", bound="RegexTerm")
R = TypeVar("R")


def intern(term_class: type[T], *arguments: Any) -> T:
    """Returns the one term of this class and these arguments, and creates it if there is none."""
    key = term_class, term_class.identity(*arguments)
    term: T | None = _interned.get(key)
    if term is None:
        term = _interned[key] = term_class(*arguments)
        term.arguments = arguments
    return term


def per_term(function: Callable[["RegexTerm"], R]) -> Callable[["RegexTerm"], R]:
    """Decorates a function of one term so that its result is cached on the term itself.

    A cache outside the term would keep the terms of a dropped grammar alive. The result is stored
    in the term's `__dict__`, as `cached_property` does, so that terms need no second dictionary.
    """
    name = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def cached(term: "RegexTerm") -> R:
        cache: dict[str, R] = term.__dict__
        if name not in cache:
            cache[name] = function(term)
        return cache[name]

    return cached


class RegexTerm:
    """A set of strings."""

    arguments: tuple[Any, ...]  # what it was constructed from, kept for pickling
    nullable = False  # whether the empty string is a member
    min_length: float = 0  # a lower bound on the length of its members
    max_length: float = inf  # an upper bound on the length of its members
    is_classic = True  # whether it is a classic regex, with no intersection or complement
    lowerable = True  # whether llguidance can express it

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        """Returns the key under which a term with these constructor arguments is interned.

        A key refers to other terms by `id`. A part's cached derivatives can lead back to the whole,
        so a key that held the part itself would keep the whole alive for ever.
        """
        return arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return intern, (type(self), *self.arguments)

    @cached_property
    def class_starts(self) -> tuple[int, ...]:
        """The first code point of each run of code points that share one derivative.

        For `[a-c]x` these are 0, "a" and "d". Searches try one character from each such class.
        """
        return tuple(sorted({0, *self._class_edges()} - {UNICODE_END}))

    @cached_property
    def cardinality(self) -> float:
        """A rough count of the members, which is at most `CARDINALITY_CAP`."""
        return min(self._estimate_cardinality(), CARDINALITY_CAP)

    @cached_property
    def _derivatives(self) -> list["RegexTerm | None"]:
        return [None] * (len(self.class_starts) + 1)

    def derive(self, code: int) -> "RegexTerm":
        """Returns the derivative by one code point, which is the term for what may follow it."""
        index = bisect_right(self.class_starts, code)
        term = self._derivatives[index]
        if term is None:
            term = self._derivatives[index] = self._derive(code)
        return term

    def after(self, text: str) -> "RegexTerm":
        """Returns the derivative by a whole text."""
        term = self
        for char in text:
            term = term.derive(ord(char))
            if term is NOTHING:
                break
        return term

    def matches(self, text: str) -> bool:
        return self.after(text).nullable

    def _class_edges(self) -> Iterable[int]:
        raise NotImplementedError

    def _derive(self, code: int) -> "RegexTerm":
        raise NotImplementedError

    def _estimate_cardinality(self) -> float:
        return CARDINALITY_CAP


class Words(RegexTerm):
    """A finite set of strings."""

    def __init__(self, texts: frozenset[str]) -> None:
        self.texts = texts
        self.nullable = "" in texts
        self.min_length = min(map(len, texts), default=inf)
        self.max_length = max(map(len, texts), default=0)

    def matches(self, text: str) -> bool:
        return text in self.texts

    def _class_edges(self) -> Iterable[int]:
        return (ord(text[0]) + step for text in self.texts if text for step in (0, 1))

    def _derive(self, code: int) -> RegexTerm:
        char = chr(code)
        return words(text[1:] for text in self.texts if text[:1] == char)

    def _estimate_cardinality(self) -> float:
        return len(self.texts)


class Chars(RegexTerm):
    """Any one code point from a set."""

    min_length: float = 1
    max_length: float = 1

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges

    def _class_edges(self) -> Iterable[int]:
        return (edge for span in self.ranges for edge in span)

    def _derive(self, code: int) -> RegexTerm:
        index = bisect_right(self.ranges, (code, inf)) - 1
        return EMPTY if index >= 0 and code < self.ranges[index][1] else NOTHING

    def _estimate_cardinality(self) -> float:
        return sum(end - start for start, end in self.ranges)


class Compound(RegexTerm):
    """The base of the terms that are made of other terms."""

    def __init__(self, parts: Iterable[RegexTerm]) -> None:
        self.parts = tuple(parts)
        self.is_classic = all(part.is_classic for part in self.parts)
        self.lowerable = all(part.lowerable for part in self.parts)

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        parts = arguments[0]
        if isinstance(parts, RegexTerm):
            return id(parts), arguments[1:]
        return type(parts)(map(id, parts))

    def _class_edges(self) -> Iterable[int]:
        return (cut for part in self.parts for cut in part.class_starts)


class Seq(Compound):
    """The concatenation of its parts."""

    def __init__(self, parts: tuple[RegexTerm, ...]) -> None:
        super().__init__(parts)
        self.nullable = all(part.nullable for part in parts)
        self.min_length = sum(part.min_length for part in parts)
        self.max_length = sum(part.max_length for part in parts)

    def _leading_parts(self) -> Iterable[tuple[int, RegexTerm]]:
        """Yields each part that can match the first character, with its index."""
        for index, part in enumerate(self.parts):
            yield index, part
            if not part.nullable:
                return

    def _class_edges(self) -> Iterable[int]:
        return (cut for _, part in self._leading_parts() for cut in part.class_starts)

    def _derive(self, code: int) -> RegexTerm:
        return either(
            *(seq(part.derive(code), *self.parts[i + 1 :]) for i, part in self._leading_parts())
        )

    def _estimate_cardinality(self) -> float:
        return prod(float(part.cardinality) for part in self.parts)


class Either(Compound):
    """The union of its parts."""

    def __init__(self, parts: frozenset[RegexTerm]) -> None:
        super().__init__(parts)
        self.nullable = any(part.nullable for part in parts)
        self.min_length = min(part.min_length for part in parts)
        self.max_length = max(part.max_length for part in parts)

    def _derive(self, code: int) -> RegexTerm:
        return either(*(part.derive(code) for part in self.parts))

    def _estimate_cardinality(self) -> float:
        return sum(part.cardinality for part in self.parts)


class Both(Compound):
    """The intersection of its parts."""

    def __init__(self, parts: frozenset[RegexTerm]) -> None:
        super().__init__(parts)
        self._intersections: dict[tuple[RegexTerm, ...], RegexTerm] = {}
        self.is_classic = False
        self.nullable = all(part.nullable for part in parts)
        self.min_length = max(part.min_length for part in parts)
        self.max_length = min(part.max_length for part in parts)

    def _derive(self, code: int) -> RegexTerm:
        parts = []
        for part in self.parts:
            if (following := part.derive(code)) is NOTHING:
                return NOTHING
            parts.append(following)
        # Many character classes lead to the same parts, so each intersection is built only once.
        key = tuple(parts)
        if key not in self._intersections:
            self._intersections[key] = both(*parts)
        return self._intersections[key]

    def _estimate_cardinality(self) -> float:
        bound = min(part.cardinality for part in self.parts)
        return (
            bound
            if bound < CARDINALITY_CAP or self.max_length > _MAX_COUNTED_CHARS
            else self._count_members()
        )

    def _count_members(self) -> float:
        """Counts the members by walking the derivatives, one character at a time.

        The smallest part is a poor estimate when large parts have little in common, as the two
        bounds of an integer do.
        """
        total, visits = 0, 0
        paths: dict[RegexTerm, int] = {self: 1}  # how many prefixes lead to each derivative
        while paths:
            visits += len(paths)
            if visits > _MAX_COUNTING_VISITS or total + sum(paths.values()) >= CARDINALITY_CAP:
                return CARDINALITY_CAP
            longer: Counter[RegexTerm] = Counter()
            for term, count in paths.items():
                if term.nullable:
                    total += count
                for start, end in pairwise((*term.class_starts, UNICODE_END)):
                    longer[term.derive(start)] += count * (end - start)
            del longer[NOTHING]
            paths = longer
        return total


class Not(Compound):
    """The complement of `inner`."""

    def __init__(self, inner: RegexTerm) -> None:
        super().__init__([inner])
        self.inner, self.is_classic, self.nullable = inner, False, not inner.nullable

    def _derive(self, code: int) -> RegexTerm:
        return other_than(self.inner.derive(code))


class Repeat(Compound):
    """From `low` to `high` repetitions of `inner`."""

    def __init__(self, inner: RegexTerm, low: int, high: float) -> None:
        super().__init__([inner])
        self.inner, self.low, self.high = inner, low, high
        self.nullable = low == 0
        self.min_length, self.max_length = low * inner.min_length, high * inner.max_length

    def _derive(self, code: int) -> RegexTerm:
        rest = repeat(self.inner, max(self.low - 1, 0), self.high - 1)
        return seq(self.inner.derive(code), rest)

    def _estimate_cardinality(self) -> float:
        return float(self.inner.cardinality ** min(self.high, 20) + self.high - self.low)


def words(texts: Iterable[str]) -> RegexTerm:
    return intern(Words, frozenset(texts))


def word(text: str) -> RegexTerm:
    return words((text,))


NOTHING = words(())  # has no member
EMPTY = word("")
ANYTHING: RegexTerm = intern(Not, NOTHING)  # has every string, and drops out of an intersection


def chars(ranges: Iterable[tuple[int, int]]) -> RegexTerm:
    """Returns the term for one code point of `ranges`, less the surrogates, which are not text."""
    kept = without_surrogates(ranges)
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
    word_sets = [part for part in parts if isinstance(part, Words)]
    if len(word_sets) > 1:
        parts = parts.difference(word_sets) | {
            words(text for part in word_sets for text in part.texts)
        }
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
    return term if term.min_length <= term.max_length else NOTHING


def other_than(term: RegexTerm) -> RegexTerm:
    return term.inner if isinstance(term, Not) else intern(Not, term)


def repeat(term: RegexTerm, low: int = 0, high: float = inf) -> RegexTerm:
    low = 0 if term.nullable else low
    if low > high or (term is NOTHING and low):
        return NOTHING
    if high == 0 or term is NOTHING or term.max_length == 0:
        return EMPTY
    return term if low == high == 1 else intern(Repeat, term, low, high)


def optional(term: RegexTerm) -> RegexTerm:
    return repeat(term, 0, 1)


def _flatten(term_class: type[Compound], terms: Iterable[RegexTerm]) -> set[RegexTerm]:
    """Returns the terms as a set, with the parts of each `term_class` term in its place."""
    parts: set[RegexTerm] = set()
    for term in terms:
        parts.update(term.parts if isinstance(term, term_class) else (term,))
    return parts


# Any text at all. Unlike ANYTHING, this is a classic regex, and it has no surrogates.
TEXT = repeat(chars(EVERYTHING))
