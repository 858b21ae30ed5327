"""Finds the lexemes that llguidance's lexer would let run on past the end of another.

The lexer follows all the lexemes that the parser allows at a place. It goes on while any of them
can take the next byte, and never backs up. In `("a" | "abc") "bd"`, the `b` of `abd` keeps `abc`
going, so `a` is never handed to the parser, and `d` is refused. That is a *conflict*: lexeme A can
end, a *rival* B that began with it can take a further byte, and that byte can also follow A. A
lexeme is its own rival, as in `[a-z]+ "s"`. With no conflict, the lexer loses no text.

Each use of a term is a lexeme here, and a set of lexemes is the bits of an integer.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

from processors.grammars.overlaps import (
    Overlapper,
    first_characters,
    has_most_letters,
    intersect,
    leading_run,
    trailing_run,
    with_same_first_byte,
)
from processors.grammars.rules import Choice, Expression, Greedy, Loop, Name, Rules, Sequence
from processors.regex.charsets import common, spans
from processors.regex.terms import Ranges, RegexTerm, invert, merge


class _Ends(NamedTuple):
    """The lexemes that an expression can start and end with."""

    nullable: bool = False
    first: int = 0
    last: int = 0


class Conflict(NamedTuple):
    rival: RegexTerm
    passed: tuple[RegexTerm, ...]  # those that it runs past the end of
    taken: Ranges  # the characters with which it does so


def conflicts(rules: Rules, overlap: Overlapper, keeps_words: bool) -> dict[int, Conflict]:
    """By lexeme, in the order of `Rules.replaced`.

    With `keeps_words`, a run of letters takes the longest match if something can still end it.
    """
    return _Lexemes(rules, overlap).conflicts(keeps_words)


class _Lexemes:
    def __init__(self, rules: Rules, overlap: Overlapper) -> None:
        self._overlap, self._first_characters = overlap, cache(self._characters_of)
        self._of_rules, before = dict.fromkeys(rules.bodies, _Ends()), None
        while self._of_rules != before:
            before = dict(self._of_rules)
            self._terms: list[RegexTerm] = []
            self._links: list[tuple[int, int, bool]] = []  # from, to, and if within a `Greedy`
            self._greedy = 0
            for name, body in rules.bodies.items():
                self._of_rules[name] = self._ends(body)
            self._start = self._ends(rules.start).first
        self._next = [0] * len(self._terms)
        self._owed = [0] * len(self._terms)  # of `_next`: those that no longest match may shut out
        for last, first, is_inside in self._links:
            for lexeme in _members(last):
                is_between = not is_inside and self._greedy >> lexeme & 1
                self._next[lexeme] |= first
                self._owed[lexeme] |= first & ~self._greedy if is_between else first

    def conflicts(self, keeps_words: bool) -> dict[int, Conflict]:
        found: dict[int, Conflict] = {}
        alike = self._alike()
        rivals = (
            bits & alike[term] for bits, term in zip(self._rivals(alike), self._terms, strict=True)
        )
        cases = dict.fromkeys(zip(self._terms, rivals, self._next, self._owed, strict=True))
        for term, bits, following, owed in cases:
            for rival in _members(bits if following else 0):
                other = self._terms[rival]
                if other.most < 2 or not (taken := self._overlap(term, other).then):
                    continue
                wanted = (
                    self._first_characters(each, trailing_run(term)) for each in (following, owed)
                )
                if lost := _lost(taken, *wanted, keeps_words=keeps_words):
                    earlier = found.get(rival, Conflict(other, (), ()))
                    passed = tuple({*earlier.passed, term})
                    found[rival] = Conflict(other, passed, merge([*earlier.taken, *lost]))
        return found

    def _rivals(self, alike: dict[RegexTerm, int]) -> list[int]:
        """For each lexeme, those that the parser may allow with it, or a few more.

        If two rivals match the same text, then all that follow either are rivals too.
        """
        rivals = [0] * len(self._terms)
        seen = [0] * len(self._terms)
        pending = [(self._start, self._start)]
        while pending:
            lexemes, others = pending.pop()
            for lexeme in _members(lexemes):
                if not (new := others & ~rivals[lexeme]):
                    continue
                rivals[lexeme] |= new
                term, following = self._terms[lexeme], 0
                for rival in _members(new & alike[term] if self._next[lexeme] else 0):
                    other = self._terms[rival]
                    if other is term or self._overlap(term, other).share_a_text:
                        following |= self._next[rival]
                if following & ~seen[lexeme]:
                    seen[lexeme] |= following
                    pending.append((self._next[lexeme], following))
        return rivals

    def _alike(self) -> dict[RegexTerm, int]:
        """For each term, the lexemes that can start with the same character."""
        by_start: dict[Ranges, int] = defaultdict(int)
        for lexeme, term in enumerate(self._terms):
            by_start[first_characters(term)] |= 1 << lexeme
        alike = {
            own: reduce(or_, (bits for other, bits in by_start.items() if intersect(own, other)), 0)
            for own in by_start
        }
        return {term: alike[first_characters(term)] for term in self._terms}

    def _characters_of(self, lexemes: int, run: Ranges) -> Ranges:
        """Those that they start with, but for a `run` that the lexeme before may as well take.

        So `" "* " "*` is no conflict: all the blanks go to the first.
        """
        starts = (
            common(first_characters(term), invert(common(run, leading_run(term))))
            if intersect(run, leading_run(term))
            else first_characters(term)
            for term in {self._terms[lexeme] for lexeme in _members(lexemes)}
        )
        return merge(span for ranges in set(starts) for span in ranges)

    def _ends(self, expression: Expression, is_inside: bool = False) -> _Ends:
        """Also numbers its lexemes, and notes which can follow which."""
        match expression:
            case Name(rule):
                return self._of_rules[rule]
            case Greedy(body):
                return self._ends(body, is_inside=True)
            case Choice(parts):
                options = [self._ends(part, is_inside) for part in parts]
                return _Ends(*(reduce(or_, column) for column in zip(*options, strict=True)))
            case Loop(body, low, high):
                ends = self._ends(body, is_inside)
                if high > 1:
                    self._links.append((ends.last, ends.first, is_inside))
                return ends._replace(nullable=ends.nullable or not low)
            case Sequence(parts):
                nullable, first, last = True, 0, 0
                for part in parts:
                    ends = self._ends(part, is_inside)
                    self._links.append((last, ends.first, is_inside))
                    first |= ends.first if nullable else 0
                    last = ends.last | (last if ends.nullable else 0)
                    nullable &= ends.nullable
                return _Ends(nullable, first, last)
        bit = 1 << len(self._terms) if expression.most else 0
        self._terms.append(expression)
        self._greedy |= bit if is_inside else 0
        return _Ends(expression.nullable, bit, bit)


@lru_cache(1024)
def _lost(taken: Ranges, following: Ranges, owed: Ranges, keeps_words: bool) -> Ranges:
    """Of the characters that can follow a lexeme, those that go to a rival and should not."""
    # A backslash may start the escape of a character that the rival cannot take.
    by_longest_match = common(taken, invert(spans("\\")))
    left_over = common(following, invert(by_longest_match))
    is_greedy = keeps_words and left_over and has_most_letters(taken)
    wanted = left_over if is_greedy else merge([*left_over, *owed])
    return common(with_same_first_byte(wanted), with_same_first_byte(taken))


def _members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
