"""From a pattern to the set of strings that it is found in.

Pieces are translated from right to left. Each is given the language of the rest of the string and
returns the language from its own position on, so a lookahead is a plain intersection.
"""

from functools import lru_cache
from itertools import groupby
from math import inf
from typing import NamedTuple, TypeGuard

from processors.regex.charsets import EVERYTHING
from processors.regex.pieces import (
    Anchor,
    Atomic,
    Backreference,
    Boundary,
    Capture,
    CharSet,
    Choice,
    Look,
    Loop,
    Piece,
    is_zero_width,
)
from processors.regex.rewrites import (
    FIRST,
    LAST,
    counted,
    splits_many_ways,
    with_end_in,
    without_end_in,
)
from processors.regex.syntax import TEXT, parse
from processors.regex.terms import (
    EMPTY,
    NOTHING,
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

MAX_UNROLLED = 8  # a loop around an assertion is exact up to this many rounds
_START = Anchor(at_start=True)


class Pattern(NamedTuple):
    term: RegexTerm
    exact: bool  # if not, the term is close, and the final check has the last word


class _Rest(NamedTuple):
    """What the rest of the string may be: when nothing precedes it, and when something does."""

    at_start: RegexTerm
    later: RegexTerm


@lru_cache(1024)
def containing(pattern: str) -> Pattern:
    """Raises UnsupportedPatternError for syntax whose meaning is not plain."""
    reducer = _Reducer()
    piece = reducer.reduce(parse(pattern).tree)
    translator = _Translator()
    options = piece.options if isinstance(piece, Choice) else ((piece,),)
    anchored = tuple(
        option if option[0] == _START else (_START, TEXT, *option) for option in options
    )
    term = translator.before(Choice(anchored), _Rest(TEXT, TEXT)).at_start
    return Pattern(term, reducer.exact and translator.exact)


def exactly(pattern: str) -> RegexTerm:
    """The whole-string matches of one of our own patterns."""
    return containing(f"^(?:{pattern})$").term


def _having(term: RegexTerm, part: RegexTerm, wanted: bool) -> RegexTerm:
    return both(term, part if wanted else other_than(part))


def _having_end(term: RegexTerm, end: int, char: Chars, wanted: bool) -> RegexTerm:
    return (with_end_in if wanted else without_end_in)(term, end, char.ranges)


class _Reducer:
    """Puts a term in place of every part of a tree that holds no assertion."""

    def __init__(self) -> None:
        self.exact = True  # false once a backreference, an atomic group or a count is widened
        self._groups: dict[int, Piece] = {}

    def reduce(self, piece: Piece) -> Piece:
        match piece:
            case CharSet():
                return chars(piece.ranges)
            case Choice():
                options = tuple(map(self._sequence, piece.options))
                pure = [o[0] for o in options if len(o) == 1 and isinstance(o[0], RegexTerm)]
                return either(*pure) if len(pure) == len(options) else Choice(options)
            case Look():
                return Look(piece.behind, piece.wanted, self.reduce(piece.body))
            case Loop() if is_zero_width(piece.body):  # once is as good as any number of times
                return self.reduce(piece.body) if piece.low else EMPTY
            case Loop():
                body = self.reduce(piece.body)
                if isinstance(body, RegexTerm):
                    return self._repeated(body, piece.low, piece.high)
                return Loop(body, piece.low, piece.high)
            case Capture():
                self._groups[piece.number] = self.reduce(piece.body)
                return self._groups[piece.number]
            case Atomic():
                return self._atomic(piece.body)
            case Backreference():
                self.exact = False
                group = self._groups.get(piece.number)
                if isinstance(group, RegexTerm) and not piece.ignores_case:
                    return optional(group)
                return TEXT
        return piece

    def _sequence(self, pieces: tuple[Piece, ...]) -> tuple[Piece, ...]:
        flat: list[Piece] = []
        for piece in map(self.reduce, pieces):
            flat += piece.options[0] if _is_sequence(piece) else [piece]
        return tuple(_joined(_fold_into_ends(_joined(flat)))) or (EMPTY,)

    def _repeated(self, body: RegexTerm, low: int, high: float) -> RegexTerm:
        if term := counted(body, low, high):
            return term
        if splits_many_ways(body, high):
            self.exact, high = False, inf
        return repeat(body, low, high)

    def _atomic(self, body: Piece) -> Piece:
        match body:
            case Choice(((only,),)):
                return self._atomic(only)
            case Loop(CharSet(ranges), low, high, is_lazy=False):  # it takes all that it can
                char = chars(ranges)
                full = repeat(char, int(high), high) if high < inf else NOTHING
                return Choice(((full,), (repeat(char, low, high), Look(False, False, char))))
        reduced = self.reduce(body)
        self.exact &= isinstance(reduced, RegexTerm) and reduced.least == reduced.most
        return reduced


def _is_sequence(piece: Piece) -> TypeGuard[Choice]:
    return isinstance(piece, Choice) and len(piece.options) == 1


def _joined(pieces: list[Piece]) -> list[Piece]:
    """With each run of terms as one."""
    joined: list[Piece] = []
    for is_term, group in groupby(pieces, lambda piece: isinstance(piece, RegexTerm)):
        run = list(group)
        joined += [seq(*(each for each in run if isinstance(each, RegexTerm)))] if is_term else run
    return joined


def _fold_into_ends(pieces: list[Piece]) -> list[Piece]:
    """Moves a look at one character into the term that has it, as in `(?!-)[a-z-]+(?<!-)`."""
    for end in (LAST, FIRST):
        folded: list[Piece] = []
        for piece in pieces if end == LAST else reversed(pieces):
            match folded[-1:], piece:
                case [RegexTerm(nullable=False) as term], Look(behind, wanted, Chars() as char) if (
                    behind == (end == LAST)
                ):
                    folded[-1] = _having_end(term, end, char, wanted)
                case _:
                    folded.append(piece)
        pieces = folded if end == LAST else folded[::-1]
    return pieces


class _Translator:
    def __init__(self) -> None:
        self.exact = True

    def before(self, piece: Piece, rest: _Rest) -> _Rest:
        match piece:
            case RegexTerm():
                return _after_term(piece, rest)
            case Anchor(at_start=True):
                return _Rest(rest.at_start, NOTHING)
            case Anchor():
                return _Rest(*(EMPTY if term.nullable else NOTHING for term in rest))
            case Look(False, wanted, Chars() as char) if rest.at_start.plain and rest.later.plain:
                return _Rest(*(_having_end(term, FIRST, char, wanted) for term in rest))
            case Look(behind=False):
                ahead = self.before(piece.body, _Rest(TEXT, TEXT))
                return _Rest(*(_having(*p, piece.wanted) for p in zip(rest, ahead, strict=True)))
            case Choice():
                return _any([self._sequence(option, rest) for option in piece.options])
            case Loop():
                return self._loop(piece, rest)
        self.exact = False  # it looks behind, past what _fold_lookbehinds could see
        return rest

    def _sequence(self, pieces: tuple[Piece, ...], rest: _Rest) -> _Rest:
        for piece in reversed(_fold_lookbehinds(pieces)):
            rest = self.before(piece, rest)
        return rest

    def _loop(self, loop: Loop, rest: _Rest) -> _Rest:
        if loop.high <= MAX_UNROLLED:
            rounds = [rest]
            for _ in range(int(loop.high)):
                rounds.append(self.before(loop.body, rounds[-1]))
            return _any(rounds[loop.low :])
        match loop.body:  # ((?!x).)*$, the idiom for "without x"
            case Choice(
                ((Look(False, False, RegexTerm() as x), RegexTerm(least=1, most=1) as char),)
            ) if rest.later is EMPTY and not x.nullable:
                run = _having(repeat(char, loop.low, loop.high), seq(TEXT, x, TEXT), wanted=False)
                return _after_term(run, rest)
        # Anchors can only hold in the first and last rounds, so those are translated in full.
        last = self.before(loop.body, rest)
        middle = repeat(self._inner(loop.body), max(loop.low - 2, 0), loop.high - 2)
        several = self.before(loop.body, _after_term(middle, last))
        return _any([rest, last, several][min(loop.low, 2) :])

    def _inner(self, piece: Piece) -> RegexTerm:
        """`piece` away from both ends of the string, with its lookaheads dropped."""
        match piece:
            case RegexTerm():
                return piece
            case Anchor():
                return NOTHING
            case Choice():
                options = map(_fold_lookbehinds, piece.options)
                return either(*(seq(*map(self._inner, option)) for option in options))
            case Loop():
                return repeat(self._inner(piece.body), piece.low, piece.high)
        self.exact = False
        return EMPTY


def _any(rests: list[_Rest]) -> _Rest:
    return _Rest(either(*(r.at_start for r in rests)), either(*(r.later for r in rests)))


def _after_term(term: RegexTerm, rest: _Rest) -> _Rest:
    later = seq(term, rest.later)
    if rest.at_start is rest.later or not term.nullable:
        return _Rest(later, later)
    return _Rest(
        either(rest.at_start, seq(with_end_in(term, FIRST, EVERYTHING), rest.later)), later
    )


def _fold_lookbehinds(pieces: tuple[Piece, ...]) -> list[Piece]:
    """Intersect each lookbehind into the term before it, where that term covers all it can see."""
    folded: list[Piece] = []
    for piece in pieces:
        previous = folded[-1] if folded else None
        sight = 0.0
        if previous == _START and _looks_behind(piece):
            folded.append(previous := EMPTY)
        if isinstance(previous, RegexTerm):
            sight = float("inf") if folded[-2:-1] == [_START] else previous.least
        match previous, piece:
            case RegexTerm() as run, RegexTerm():
                folded[-1] = seq(run, piece)
            case RegexTerm() as run, Look(behind=True, body=Chars() as char) if sight:
                folded[-1] = _having_end(run, LAST, char, piece.wanted)
            case RegexTerm() as run, Look(behind=True, body=RegexTerm() as body) if (
                body.most <= sight
            ):
                folded[-1] = _having(run, seq(TEXT, body), piece.wanted)
            case RegexTerm() as run, Boundary() if sight:
                letter = intern(Chars, piece.letters)
                folded[-1] = Choice(
                    tuple(
                        (
                            _having_end(run, LAST, letter, side),
                            Look(False, side != piece.wanted, letter),
                        )
                        for side in (True, False)
                    )
                )
            case _:
                folded.append(piece)
    return folded


def _looks_behind(piece: Piece) -> bool:
    return isinstance(piece, Boundary) or (isinstance(piece, Look) and piece.behind)
