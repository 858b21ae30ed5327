"""The syntax tree of a parsed pattern.

The tree belongs to no dialect, because the parser has already resolved flags and shorthands.
"""

from dataclasses import dataclass

from processors.regex.ranges import Ranges
from processors.regex.terms import RegexTerm


@dataclass(frozen=True)
class CharSet:
    """One character from a set."""

    ranges: Ranges


@dataclass(frozen=True)
class Anchor:
    """The start or the end of the string."""

    at_start: bool


@dataclass(frozen=True)
class Lookaround:
    """`(?=...)`, `(?!...)`, `(?<=...)` or `(?<!...)`."""

    is_behind: bool
    is_positive: bool
    body: "SyntaxNode"


@dataclass(frozen=True)
class WordBoundary:
    r"""`\b`, or `\B` if it is not positive."""

    is_positive: bool
    word_chars: Ranges


@dataclass(frozen=True)
class Alternation:
    """`a|b`. With one option, it is a plain sequence."""

    options: tuple[tuple["SyntaxNode", ...], ...]  # Each option is a sequence of nodes.


@dataclass(frozen=True)
class Repetition:
    """From `low` to `high` repetitions of `body`."""

    body: "SyntaxNode"
    low: int
    high: float
    is_lazy: bool = False


@dataclass(frozen=True)
class Capture:
    number: int
    body: "SyntaxNode"


@dataclass(frozen=True)
class AtomicGroup:
    """A group that keeps the first way in which its body matches, and never tries another."""

    body: "SyntaxNode"


@dataclass(frozen=True)
class Backreference:
    number: int
    ignores_case: bool


# An *assertion* is an anchor, a lookaround or a word boundary. The parser makes no `RegexTerm`, but
# `patterns.py` replaces each subtree that has no assertion with one.
SyntaxNode = (
    CharSet
    | Anchor
    | Lookaround
    | WordBoundary
    | Alternation
    | Repetition
    | Capture
    | AtomicGroup
    | Backreference
    | RegexTerm
)


def is_zero_width(node: SyntaxNode) -> bool:
    """Returns whether the node is made of assertions alone, and so consumes no character."""
    match node:
        case Alternation():
            return all(is_zero_width(each) for option in node.options for each in option)
        case Repetition() | Capture() | AtomicGroup():
            return is_zero_width(node.body)
    return isinstance(node, Anchor | Lookaround | WordBoundary)
