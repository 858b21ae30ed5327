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
from processors.grammars.rules import Choice, Expression, Greedy, Loop, Name, Rules, Sequence, Token
from processors.regex.ranges import Ranges, common, invert, merge, spans
from processors.regex.terms import NOTHING, RegexTerm


class _Ends(NamedTuple):
    """Whether an expression can be empty, and the lexemes that it can start and end with."""

    nullable: bool = False
    first: int = 0
    last: int = 0


class Conflict(NamedTuple):
    rival: RegexTerm
    overrun: tuple[RegexTerm, ...]  # the lexemes that the rival runs past the end of
    taken: Ranges  # the characters with which it does so


def conflicts(rules: Rules, overlap: Overlapper, keeps_words: bool) -> dict[int, Conflict]:
    """Returns each rival's conflict by its number. Lexemes are numbered as `Rules.replaced` goes.

    With `keeps_words`, a run of letters may take the longest match, and is no conflict as long as
    some other character can still end it.
    """
    return _LexemeGraph(rules, overlap).conflicts(keeps_words)


class _LexemeGraph:
    """Numbers a grammar's lexemes, and works out which can follow which."""

    def __init__(self, rules: Rules, overlap: Overlapper) -> None:
        self._overlap, self._first_characters = overlap, cache(self._start_characters)
        self._rule_ends, before = dict.fromkeys(rules.bodies, _Ends()), None
        while self._rule_ends != before:  # Recursive rules need a fixed point.
            before = dict(self._rule_ends)
            self._terms: list[RegexTerm] = []
            # Lexemes, those that can follow them, and whether both are within one `Greedy`.
            self._links: list[tuple[int, int, bool]] = []
            self._greedy_lexemes = 0
            for name, body in rules.bodies.items():
                self._rule_ends[name] = self._ends(body)
            self._start = self._ends(rules.start).first
        self._followers = [0] * len(self._terms)
        # A longest match may hide the next `Greedy` terminal, but none of these followers.
        self._protected_followers = [0] * len(self._terms)
        for last, first, in_greedy in self._links:
            for lexeme in _members(last):
                is_between_terminals = not in_greedy and self._greedy_lexemes >> lexeme & 1
                self._followers[lexeme] |= first
                self._protected_followers[lexeme] |= (
                    first & ~self._greedy_lexemes if is_between_terminals else first
                )

    def conflicts(self, keeps_words: bool) -> dict[int, Conflict]:
        found: dict[int, Conflict] = {}
        same_start = self._same_start()
        rivals = (
            bits & same_start[term]
            for bits, term in zip(self._rivals(same_start), self._terms, strict=True)
        )
        cases = dict.fromkeys(
            zip(self._terms, rivals, self._followers, self._protected_followers, strict=True)
        )
        for term, bits, followers, protected in cases:
            for rival in _members(bits if followers else 0):
                other = self._terms[rival]
                if other.max_length < 2 or not (taken := self._overlap(term, other).continuations):
                    continue
                can_follow = self._first_characters(followers, trailing_run(term))
                must_follow = self._first_characters(protected, trailing_run(term))
                if lost := _lost_characters(taken, can_follow, must_follow, keeps_words):
                    earlier = found.get(rival, Conflict(other, (), ()))
                    overrun = tuple({*earlier.overrun, term})
                    found[rival] = Conflict(other, overrun, merge([*earlier.taken, *lost]))
        return found

    def _rivals(self, same_start: dict[RegexTerm, int]) -> list[int]:
        """Returns, for each lexeme, a superset of those that the parser may allow beside it.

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
                term, followers = self._terms[lexeme], 0
                for rival in _members(new & same_start[term] if self._followers[lexeme] else 0):
                    other = self._terms[rival]
                    if other is term or self._overlap(term, other).share_a_text:
                        followers |= self._followers[rival]
                if followers & ~seen[lexeme]:
                    seen[lexeme] |= followers
                    pending.append((self._followers[lexeme], followers))
        return rivals

    def _same_start(self) -> dict[RegexTerm, int]:
        """Returns, for each term, the lexemes that can start with one of its first characters."""
        by_start: dict[Ranges, int] = defaultdict(int)
        for lexeme, term in enumerate(self._terms):
            by_start[first_characters(term)] |= 1 << lexeme

        def are_alike(own: Ranges, other: Ranges) -> bool:
            return own == other or intersect(own, other)  # Tokens have equal, empty ranges.

        same_start = {
            own: reduce(
                or_,
                (bits for other, bits in by_start.items() if are_alike(own, other)),
                0,
            )
            for own in by_start
        }
        return {term: same_start[first_characters(term)] for term in self._terms}

    def _start_characters(self, lexemes: int, run: Ranges) -> Ranges:
        """Returns the characters that these lexemes can start with.

        `run` is the previous lexeme's trailing run. Characters that either lexeme could equally
        take are left out. So `" "* " "*` is no conflict: all the blanks go to the first.
        """
        starts = (
            common(first_characters(term), invert(common(run, leading_run(term))))
            if intersect(run, leading_run(term))
            else first_characters(term)
            for term in {self._terms[lexeme] for lexeme in _members(lexemes)}
        )
        return merge(span for ranges in set(starts) for span in ranges)

    def _ends(self, expression: Expression, in_greedy: bool = False) -> _Ends:
        """Returns the expression's ends. It also numbers its lexemes, and records their links."""
        match expression:
            case Name(rule):
                return self._rule_ends[rule]
            case Greedy(body):
                return self._ends(body, in_greedy=True)
            case Choice(parts):
                options = [self._ends(part, in_greedy) for part in parts]
                return _Ends(*(reduce(or_, column) for column in zip(*options, strict=True)))
            case Loop(body, low, high):
                ends = self._ends(body, in_greedy)
                if high > 1:
                    self._links.append((ends.last, ends.first, in_greedy))
                return ends._replace(nullable=ends.nullable or not low)
            case Sequence(parts):
                nullable, first, last = True, 0, 0
                for part in parts:
                    ends = self._ends(part, in_greedy)
                    self._links.append((last, ends.first, in_greedy))
                    first |= ends.first if nullable else 0
                    last = ends.last | (last if ends.nullable else 0)
                    nullable &= ends.nullable
                return _Ends(nullable, first, last)
            case Token():  # It has no characters, so its only rivals are other tokens.
                bit = 1 << len(self._terms)
                self._terms.append(NOTHING)
                return _Ends(nullable=False, first=bit, last=bit)
        bit = 1 << len(self._terms) if expression.max_length else 0
        self._terms.append(expression)
        self._greedy_lexemes |= bit if in_greedy else 0
        return _Ends(expression.nullable, bit, bit)


@lru_cache(1024)
def _lost_characters(
    taken: Ranges, followers: Ranges, protected: Ranges, keeps_words: bool
) -> Ranges:
    """Returns the characters that a rival takes, though they should start the next lexeme."""
    # A backslash may start the escape of a character that the rival cannot take.
    by_longest_match = common(taken, invert(spans("\\")))
    left_over = common(followers, invert(by_longest_match))
    is_greedy = keeps_words and left_over and has_most_letters(taken)
    wanted = left_over if is_greedy else merge([*left_over, *protected])
    return common(with_same_first_byte(wanted), with_same_first_byte(taken))


def _members(bits: int) -> Iterator[int]:
    """Yields the numbers of the lexemes in a set."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
