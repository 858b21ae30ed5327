"""The tree of a parsed pattern. It belongs to no dialect: flags and shorthands are resolved."""

from dataclasses import dataclass

from processors.regex.terms import Ranges, RegexTerm


@dataclass(frozen=True)
class CharSet:
    ranges: Ranges


@dataclass(frozen=True)
class Anchor:
    at_start: bool


@dataclass(frozen=True)
class Look:
    behind: bool
    wanted: bool
    body: "Piece"


@dataclass(frozen=True)
class Boundary:
    wanted: bool
    letters: Ranges  # what words are made of


@dataclass(frozen=True)
class Choice:
    options: tuple[tuple["Piece", ...], ...]  # each is a sequence


@dataclass(frozen=True)
class Loop:
    body: "Piece"
    low: int
    high: float
    is_lazy: bool = False


@dataclass(frozen=True)
class Capture:
    number: int
    body: "Piece"


@dataclass(frozen=True)
class Atomic:
    """Keeps the first way in which its body matches."""

    body: "Piece"


@dataclass(frozen=True)
class Backreference:
    number: int
    ignores_case: bool


# The parser makes no terms. `patterns.py` puts one in place of whatever holds no assertion.
Piece = (
    CharSet
    | Anchor
    | Look
    | Boundary
    | Choice
    | Loop
    | Capture
    | Atomic
    | Backreference
    | RegexTerm
)


def is_zero_width(piece: Piece) -> bool:
    """Whether it is made of assertions alone, and so consumes nothing."""
    match piece:
        case Choice():
            return all(is_zero_width(each) for option in piece.options for each in option)
        case Loop() | Capture() | Atomic():
            return is_zero_width(piece.body)
    return isinstance(piece, Anchor | Look | Boundary)
