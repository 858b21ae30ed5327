"""A parser for patterns as JavaScript, Python, Go, Rust and .NET write them.

Syntax has the meaning that ECMA-262 gives it under the `u` flag. Syntax that has no meaning there
takes the one that it has in the other dialects, and that is recorded as a *liberty*.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import inf

from processors.regex import charsets
from processors.regex.char_classes import apply_case_flag, read_class, read_escape
from processors.regex.ranges import EVERYTHING, spans
from processors.regex.scanner import Scanner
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

MAX_GROUP_DEPTH = 128

_QUANTIFIER_COUNTS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}
_QUANTIFIER = r"([*+?])|\{(?=,?\d)(\d{0,12})(,(\d{0,12}))?\}"
_GROUP_NAME = r"([^\s<>'()=!?\\-]+)"
_FLAGS = r"\?([imsxuanU]*)(?:-([imsxunU]+))?"


@dataclass(frozen=True)
class ParsedPattern:
    tree: Alternation
    liberties: tuple[str, ...]
    is_portable: bool  # whether the final check's engine reads the pattern's own text as we do
    referenced_groups: frozenset[int]  # the numbers of the groups that a backreference repeats


@lru_cache(1024)
def parse(pattern: str) -> ParsedPattern:
    """Parses a pattern. Raises UnsupportedPatternError if its meaning is not clear."""
    return _PatternParser(pattern).parse_whole()


class _PatternParser(Scanner):
    """A recursive-descent parser. Most methods read the construct that they are named after."""

    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self._group_count = self._depth = 0
        self._group_numbers: dict[str, int] = {}  # by name
        self._referenced_groups: set[int] = set()

    def parse_whole(self) -> ParsedPattern:
        tree = self._alternation()
        if self.position < len(self.pattern):
            raise self.error()
        if max(self._referenced_groups, default=0) > self._group_count:
            raise self.error("a reference to a missing group")
        return ParsedPattern(
            tree, tuple(self.liberties), self.is_portable, frozenset(self._referenced_groups)
        )

    def _alternation(self) -> Alternation:
        options = [self._sequence()]
        while self.take(r"\|"):
            options.append(self._sequence())
        return Alternation(tuple(options))

    def _sequence(self) -> tuple[SyntaxNode, ...]:
        nodes: list[SyntaxNode] = []
        while True:
            self._skip_comments()
            if self.peek(r"[|)]|\Z"):
                return tuple(nodes)
            if flags := self.take(rf"\((?!\?\)){_FLAGS}\)"):
                self._set_flags(flags[1], flags[2])
            elif quoted := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                self.note_liberty(r"\Q quotes what follows")
                nodes += map(self._literal, quoted[1])
                if nodes:  # A quantifier repeats only the last character.
                    nodes[-1] = self._quantified(nodes[-1])
            else:
                nodes.append(self._quantified(self._atom()))
                self._join_surrogates(nodes)

    def _skip_comments(self) -> None:
        while True:
            if self.take(r"\(\?#[^)]*\)"):
                self.note_liberty("(?#...) is a comment")
            elif "x" not in self.flags or not self.take(r"\s+|#[^\n]*"):
                return

    def _set_flags(self, on: str, off: str | None) -> None:
        self.note_liberty(f"(?{on}{f'-{off}' if off else ''}) sets flags")
        self.flags = self.flags.union(on).difference(off or "")

    def _join_surrogates(self, nodes: list[SyntaxNode]) -> None:
        """Joins the last two nodes into one character if they are a surrogate pair."""
        match nodes[-2:]:
            case [CharSet(high), CharSet(low)] if joined := charsets.join_surrogates(high, low):
                self.note_liberty("a pair of surrogates is one character")
                nodes[-2:] = [CharSet(joined)]

    def _quantified(self, node: SyntaxNode) -> SyntaxNode:
        """Reads any quantifiers that follow `node`, and returns the node with those applied."""
        self._skip_comments()
        is_repeated = False
        while match := self.take(_QUANTIFIER):
            if match[1]:
                low, high = _QUANTIFIER_COUNTS[match[1]]
            else:
                low = int(match[2] or 0)
                implied_high = inf if match[3] else low  # for `{2,}` and for `{2}`
                high = int(match[4]) if match[4] else implied_high
                if not match[2]:
                    self.note_liberty(f"{match[0]} is {{0,{high}}}")
            if low > high:
                raise self.error("a count that runs backwards")
            if is_repeated:
                self.note_liberty("a repeat may be repeated")
            if is_zero_width(node):
                self.is_portable = False
            suffix = self.expect(r"[?+]?")
            is_lazy = suffix == "?"
            if "U" in self.flags:  # This flag swaps greedy and lazy.
                is_lazy = not is_lazy
            node = Repetition(node, low, high, is_lazy)
            if suffix == "+":
                self.note_liberty(f"{match[0]}+ is possessive")
                node = AtomicGroup(node)
            is_repeated = True
            self._skip_comments()
        return node

    def _atom(self) -> SyntaxNode:
        match char := self.expect(r"[^*+?]"):
            case "^" | "$" if "m" in self.flags:
                return Lookaround(
                    is_behind=char == "^", is_positive=False, body=CharSet(charsets.NOT_NEWLINE)
                )
            case "^" | "$":
                return Anchor(at_start=char == "^")
            case ".":
                return CharSet(EVERYTHING if "s" in self.flags else charsets.DOT)
            case "(":
                return self._group()
            case "[":
                return CharSet(read_class(self))
            case "\\":
                return self._escaped_atom()
            case "{" if self.peek(r"\d+(,\d*)?\}"):
                raise self.error("a count with nothing to repeat")
            case "{" | "}" | "]":
                self.note_liberty(f"a lone {char} stands for itself")
        return self._literal(char)

    def _literal(self, char: str) -> SyntaxNode:
        return CharSet(apply_case_flag(self, spans(char)))

    def _group(self) -> SyntaxNode:
        """Reads a group of any kind, starting just after its opening parenthesis."""
        if look := self.take(r"\?(<?)([=!])"):
            return Lookaround(
                is_behind=bool(look[1]), is_positive=look[2] == "=", body=self._group_body()
            )
        if self.take(r"\?:"):
            return self._group_body()
        if self.take(r"\?>"):
            self.note_liberty("(?>...) is an atomic group")
            return AtomicGroup(self._group_body())
        if flags := self.take(rf"{_FLAGS}:"):
            outer_flags = self.flags
            self._set_flags(flags[1], flags[2])
            body, self.flags = self._group_body(), outer_flags
            return body
        if name := self.take(rf"\?P={_GROUP_NAME}\)"):
            self.note_liberty("(?P=name) is a backreference")
            return self._backreference(name[1])
        name = self.take(rf"\?P?<{_GROUP_NAME}>") or self.take(rf"\?'{_GROUP_NAME}'")
        if not name and "n" in self.flags:
            return self._group_body()
        self._group_count += 1
        number = self._group_count
        if name:
            if not name[0].startswith("?<"):
                self.note_liberty(f"({name[0]}...) is a named group")
            self._group_numbers[name[1]] = number
            self.is_portable = False  # Engines differ in the names that they accept.
        return Capture(number, self._group_body())

    def _group_body(self) -> Alternation:
        """Reads up to and including a group's `)`. Flags that are set inside it end there."""
        outer_flags = self.flags
        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise self.error("too many nested groups")
        body = self._alternation()
        self.expect(r"\)")
        self.flags, self._depth = outer_flags, self._depth - 1
        return body

    def _escaped_atom(self) -> SyntaxNode:
        if match := self.take(r"[bB](?!\{[a-z-]+\})"):
            self.is_portable = False  # In the final check's engine, any letter is in a word.
            return WordBoundary(match[0] == "b", charsets.shorthand_class("w", self.flags))
        if match := self.take(r"b\{(start|end)\}"):
            self.note_liberty(rf"\{match[0]} is the {match[1]} of a word")
            word_chars = charsets.shorthand_class("w", self.flags)
            next_char = Lookaround(
                is_behind=False, is_positive=match[1] == "start", body=CharSet(word_chars)
            )
            return Alternation(
                ((WordBoundary(is_positive=True, word_chars=word_chars), next_char),)
            )
        if self.peek(r"[bB]"):
            raise self.error()
        if match := self.take(r"[AzZ]"):
            self.note_liberty(
                rf"\{match[0]} is the {'start' if match[0] == 'A' else 'end'} of the string"
            )
            return Anchor(at_start=match[0] == "A")
        if match := self.take(rf"([1-9]\d?)(?!\d)|k<{_GROUP_NAME}>|k'{_GROUP_NAME}'"):
            return self._backreference(match[1] or match[2] or match[3])
        return CharSet(apply_case_flag(self, read_escape(self)))

    def _backreference(self, name: str) -> SyntaxNode:
        number = int(name) if name.isdecimal() else self._group_numbers.get(name)
        if not number:
            raise self.error("a reference to a missing group")
        self._referenced_groups.add(number)
        return Backreference(number, ignores_case="i" in self.flags)
