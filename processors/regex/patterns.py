"""Translates a pattern into the term for all the strings in which it is found.

There are two passes. `_Reducer` replaces each subtree that has no assertion with a term. Then
`_Translator` goes through what is left from right to left. Each node is given the language of the
rest of the string, and returns the language from its own position on. So a lookahead is a plain
intersection. For `^(?!ab)a.$`, `$` leaves the empty string, `a.` leaves `a.`, and the lookahead
leaves `a.` intersected with the complement of `ab` followed by any text.

A lookbehind cannot be translated that way, so it is intersected into the term before it.
"""

from functools import lru_cache
from itertools import groupby
from math import inf
from typing import NamedTuple, TypeGuard

from processors.regex.ranges import EVERYTHING
from processors.regex.rewrites import (
    FIRST,
    LAST,
    is_too_ambiguous,
    unambiguous_repeat,
    with_end_in,
    without_end_in,
)
from processors.regex.syntax import parse
from processors.regex.syntax_tree import (
    Alternation,
    Anchor,
    AtomicGroup,
    Backreference,
    Capture,
    CharSet,
    Lookaround,
    Repetition,
    SyntaxNode,
    WordBoundary,
    is_zero_width,
)
from processors.regex.terms import (
    EMPTY,
    NOTHING,
    TEXT,
    Chars,
    RegexTerm,
    both,
    chars,
    either,
    intern,
    optional,
    other_than,
    repeat,
    seq,
)

# A repetition that contains an assertion is translated exactly up to this many rounds.
MAX_UNROLLED_REPEATS = 8
_START = Anchor(at_start=True)


class TranslatedPattern(NamedTuple):
    term: RegexTerm
    is_exact: bool  # If false, the term is an approximation, and the final check decides.


class _Suffixes(NamedTuple):
    """The language of the rest of the string. Because of `^`, it depends on the position."""

    at_start: RegexTerm  # if no character precedes the position
    later: RegexTerm  # if some character does


@lru_cache(1024)
def containing(pattern: str) -> TranslatedPattern:
    """Returns the strings in which `pattern` is found, as by `re.search`.

    Raises UnsupportedPatternError for syntax whose meaning is not clear.
    """
    reducer = _Reducer()
    node = reducer.reduce(parse(pattern).tree)
    translator = _Translator()
    options = node.options if isinstance(node, Alternation) else ((node,),)
    anchored = tuple(
        option if option[0] == _START else (_START, TEXT, *option) for option in options
    )
    term = translator.prepend(Alternation(anchored), _Suffixes(TEXT, TEXT)).at_start
    return TranslatedPattern(term, reducer.is_exact and translator.is_exact)


def exactly(pattern: str) -> RegexTerm:
    """Returns the strings that `pattern` matches whole. It must be one of our own patterns."""
    return containing(f"^(?:{pattern})$").term


def _filter_by(term: RegexTerm, condition: RegexTerm, is_positive: bool) -> RegexTerm:
    """Returns the members of `term` that are in `condition`, or, if not positive, the others."""
    return both(term, condition if is_positive else other_than(condition))


def _filter_by_end_char(term: RegexTerm, end: int, char: Chars, is_positive: bool) -> RegexTerm:
    """Returns the members whose FIRST or LAST character is a `char`, or else all the others."""
    if is_positive:
        return with_end_in(term, end, char.ranges)
    return without_end_in(term, end, char.ranges)


class _Reducer:
    """Replaces each subtree that has no assertion with a term."""

    def __init__(self) -> None:
        # This becomes false when a backreference, an atomic group or a count is approximated.
        self.is_exact = True
        self._groups: dict[int, SyntaxNode] = {}

    def reduce(self, node: SyntaxNode) -> SyntaxNode:
        match node:
            case CharSet():
                return chars(node.ranges)
            case Alternation():
                options = tuple(map(self._sequence, node.options))
                terms = [o[0] for o in options if len(o) == 1 and isinstance(o[0], RegexTerm)]
                return either(*terms) if len(terms) == len(options) else Alternation(options)
            case Lookaround():
                return Lookaround(node.is_behind, node.is_positive, self.reduce(node.body))
            case Repetition() if is_zero_width(
                node.body
            ):  # Repeating an assertion changes nothing.
                return self.reduce(node.body) if node.low else EMPTY
            case Repetition():
                body = self.reduce(node.body)
                if isinstance(body, RegexTerm):
                    return self._repeated(body, node.low, node.high)
                return Repetition(body, node.low, node.high)
            case Capture():
                self._groups[node.number] = self.reduce(node.body)
                return self._groups[node.number]
            case AtomicGroup():
                return self._atomic(node.body)
            case Backreference():  # This is not regular, so allow whatever the group can match.
                self.is_exact = False
                group = self._groups.get(node.number)
                if isinstance(group, RegexTerm) and not node.ignores_case:
                    return optional(group)
                return TEXT
        return node

    def _sequence(self, nodes: tuple[SyntaxNode, ...]) -> tuple[SyntaxNode, ...]:
        flat: list[SyntaxNode] = []
        for node in map(self.reduce, nodes):
            flat += node.options[0] if _is_sequence(node) else [node]
        return tuple(
            _join_adjacent_terms(_fold_single_char_lookarounds(_join_adjacent_terms(flat)))
        ) or (EMPTY,)

    def _repeated(self, body: RegexTerm, low: int, high: float) -> RegexTerm:
        if term := unambiguous_repeat(body, low, high):
            return term
        if is_too_ambiguous(body, high):
            self.is_exact, high = False, inf
        return repeat(body, low, high)

    def _atomic(self, body: SyntaxNode) -> SyntaxNode:
        match body:
            case Alternation(((only,),)):
                return self._atomic(only)
            case Repetition(CharSet(ranges), low, high, is_lazy=False):
                # The run takes all that it can: it is full, or no such character follows it.
                char = chars(ranges)
                full = repeat(char, int(high), high) if high < inf else NOTHING
                no_more = Lookaround(is_behind=False, is_positive=False, body=char)
                return Alternation(((full,), (repeat(char, low, high), no_more)))
        reduced = self.reduce(body)
        has_one_length = isinstance(reduced, RegexTerm) and reduced.min_length == reduced.max_length
        if not has_one_length:  # The term allows the shorter or longer matches too.
            self.is_exact = False
        return reduced


def _is_sequence(node: SyntaxNode) -> TypeGuard[Alternation]:
    return isinstance(node, Alternation) and len(node.options) == 1


def _join_adjacent_terms(nodes: list[SyntaxNode]) -> list[SyntaxNode]:
    joined: list[SyntaxNode] = []
    for is_term, group in groupby(nodes, lambda node: isinstance(node, RegexTerm)):
        run = list(group)
        joined += [seq(*(each for each in run if isinstance(each, RegexTerm)))] if is_term else run
    return joined


def _fold_single_char_lookarounds(nodes: list[SyntaxNode]) -> list[SyntaxNode]:
    """Merges each one-character lookaround into the adjacent term whose end it tests.

    `(?!-)[a-z-]+(?<!-)` thus becomes one classic regex, with no intersection.
    """
    nodes = _fold_into_end(nodes, LAST)
    return _fold_into_end(nodes[::-1], FIRST)[::-1]


def _fold_into_end(nodes: list[SyntaxNode], end: int) -> list[SyntaxNode]:
    """Folds lookbehinds into LAST characters, or, given reversed nodes, lookaheads into FIRST."""
    folded: list[SyntaxNode] = []
    for node in nodes:
        match folded[-1:], node:
            case [RegexTerm(nullable=False) as term], Lookaround(body=Chars() as char) as look if (
                end == (LAST if look.is_behind else FIRST)
            ):
                folded[-1] = _filter_by_end_char(term, end, char, look.is_positive)
            case _:
                folded.append(node)
    return folded


class _Translator:
    """Translates a reduced tree, with its assertions, from right to left."""

    def __init__(self) -> None:
        self.is_exact = True

    def prepend(self, node: SyntaxNode, rest: _Suffixes) -> _Suffixes:
        """Returns the language from the position of `node` on, given the language after it."""
        match node:
            case RegexTerm():
                return _prepend_term(node, rest)
            case Anchor(at_start=True):
                return _Suffixes(rest.at_start, NOTHING)
            case Anchor():
                return _Suffixes(*(EMPTY if term.nullable else NOTHING for term in rest))
            case Lookaround(is_behind=False, body=Chars() as char) if (
                rest.at_start.is_classic and rest.later.is_classic
            ):
                return _Suffixes(
                    *(_filter_by_end_char(term, FIRST, char, node.is_positive) for term in rest)
                )
            case Lookaround(is_behind=False):
                ahead = self.prepend(node.body, _Suffixes(TEXT, TEXT))
                return _Suffixes(
                    _filter_by(rest.at_start, ahead.at_start, node.is_positive),
                    _filter_by(rest.later, ahead.later, node.is_positive),
                )
            case Alternation():
                return _union_of([self._sequence(option, rest) for option in node.options])
            case Repetition():
                return self._repetition(node, rest)
        self.is_exact = False  # The node looks further back than `_fold_lookbehinds` could see.
        return rest

    def _sequence(self, nodes: tuple[SyntaxNode, ...], rest: _Suffixes) -> _Suffixes:
        for node in reversed(_fold_lookbehinds(nodes)):
            rest = self.prepend(node, rest)
        return rest

    def _repetition(self, loop: Repetition, rest: _Suffixes) -> _Suffixes:
        if loop.high <= MAX_UNROLLED_REPEATS:
            rounds = [rest]
            for _ in range(int(loop.high)):
                rounds.append(self.prepend(loop.body, rounds[-1]))
            return _union_of(rounds[loop.low :])
        match loop.body:  # This is `((?!x).)*$`, the idiom for a string without x.
            case Alternation(
                (
                    (
                        Lookaround(is_behind=False, is_positive=False, body=RegexTerm() as banned),
                        RegexTerm() as char,
                    ),
                )
            ) if (
                char.min_length == char.max_length == 1
                and rest.later is EMPTY
                and not banned.nullable
            ):
                run = repeat(char, loop.low, loop.high)
                run = _filter_by(run, seq(TEXT, banned, TEXT), is_positive=False)
                return _prepend_term(run, rest)
        # Anchors can only hold in the first and last rounds, so those are translated in full.
        last = self.prepend(loop.body, rest)
        middle = repeat(self._middle_round(loop.body), max(loop.low - 2, 0), loop.high - 2)
        several = self.prepend(loop.body, _prepend_term(middle, last))
        by_round_count = [rest, last, several]  # none, one, and two or more
        return _union_of(by_round_count[min(loop.low, 2) :])

    def _middle_round(self, node: SyntaxNode) -> RegexTerm:
        """Translates a round of a repetition that touches neither end of the string.

        No anchor can hold there. Lookarounds are dropped, which makes the translation inexact.
        """
        match node:
            case RegexTerm():
                return node
            case Anchor():
                return NOTHING
            case Alternation():
                options = map(_fold_lookbehinds, node.options)
                return either(*(seq(*map(self._middle_round, option)) for option in options))
            case Repetition():
                return repeat(self._middle_round(node.body), node.low, node.high)
        self.is_exact = False
        return EMPTY


def _union_of(options: list[_Suffixes]) -> _Suffixes:
    return _Suffixes(either(*(r.at_start for r in options)), either(*(r.later for r in options)))


def _prepend_term(term: RegexTerm, rest: _Suffixes) -> _Suffixes:
    """Prepends a term. Only its empty match can leave the rest at the start of the string."""
    later = seq(term, rest.later)
    if rest.at_start is rest.later or not term.nullable:
        return _Suffixes(later, later)
    return _Suffixes(
        either(rest.at_start, seq(with_end_in(term, FIRST, EVERYTHING), rest.later)), later
    )


def _fold_lookbehinds(nodes: tuple[SyntaxNode, ...]) -> list[SyntaxNode]:
    """Intersects each lookbehind into the term before it, if that covers all that it can see."""
    folded: list[SyntaxNode] = []
    for node in nodes:
        previous = folded[-1] if folded else None
        if previous == _START and _looks_behind(node):
            previous = EMPTY
            folded.append(previous)
        covered_chars = 0.0  # how far back the previous term is sure to reach
        if isinstance(previous, RegexTerm):
            covered_chars = inf if folded[-2:-1] == [_START] else previous.min_length
        match previous, node:
            case RegexTerm() as term, RegexTerm():
                folded[-1] = seq(term, node)
            case RegexTerm() as term, Lookaround(is_behind=True, body=Chars() as char) if (
                covered_chars
            ):
                folded[-1] = _filter_by_end_char(term, LAST, char, node.is_positive)
            case RegexTerm() as term, Lookaround(is_behind=True, body=RegexTerm() as body) if (
                body.max_length <= covered_chars
            ):
                folded[-1] = _filter_by(term, seq(TEXT, body), node.is_positive)
            case RegexTerm() as term, WordBoundary() if covered_chars:
                folded[-1] = _fold_word_boundary(term, node)
            case _:
                folded.append(node)
    return folded


def _fold_word_boundary(term: RegexTerm, boundary: WordBoundary) -> Alternation:
    """Splits `term` by whether it ends in a word character, and gives each half a lookahead."""
    word_char = intern(Chars, boundary.word_chars)
    in_word = _filter_by_end_char(term, LAST, word_char, is_positive=True)
    outside_word = _filter_by_end_char(term, LAST, word_char, is_positive=False)
    word_follows = Lookaround(is_behind=False, is_positive=True, body=word_char)
    no_word_follows = Lookaround(is_behind=False, is_positive=False, body=word_char)
    if boundary.is_positive:
        return Alternation(((in_word, no_word_follows), (outside_word, word_follows)))
    return Alternation(((in_word, word_follows), (outside_word, no_word_follows)))


def _looks_behind(node: SyntaxNode) -> bool:
    return isinstance(node, WordBoundary) or (isinstance(node, Lookaround) and node.is_behind)
