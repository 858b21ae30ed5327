"""Rewrites a pattern of any dialect in syntax that every regex engine reads alike.

The final check uses jsonschema-rs's engine, and must read each pattern as the masks do.
"""

from math import inf

from processors.regex.ranges import EVERYTHING, Ranges, without_surrogates
from processors.regex.syntax import ParsedPattern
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


def portable(parsed: ParsedPattern) -> str:
    writer = _PatternWriter(parsed.referenced_groups)
    return writer.alternation(parsed.tree)


class _PatternWriter:
    def __init__(self, referenced_groups: frozenset[int]) -> None:
        self._referenced_groups = referenced_groups
        self._group_count = 0  # the capturing groups written so far
        self._new_numbers: dict[int, int] = {}  # by the group's number in the original pattern

    def alternation(self, node: Alternation) -> str:
        return "|".join("".join(map(self._node, option)) for option in node.options)

    def _node(self, node: SyntaxNode) -> str:
        match node:
            case CharSet():
                return _char_class(node.ranges)
            case Anchor():
                return "^" if node.at_start else "$"
            case Alternation():
                return f"(?:{self.alternation(node)})"
            case Lookaround():
                opener = "(?<" if node.is_behind else "(?"
                sign = "=" if node.is_positive else "!"
                return f"{opener}{sign}{self._without_group(node.body)})"
            case WordBoundary():
                word_char = _char_class(node.word_chars)
                before_word, before_other = f"(?={word_char})", f"(?!{word_char})"
                if node.is_positive:
                    after_word, after_other = before_other, before_word
                else:
                    after_word, after_other = before_word, before_other
                return f"(?:(?<={word_char}){after_word}|(?<!{word_char}){after_other})"
            case Repetition():
                return self._repetition(node)
            case Capture() if node.number in self._referenced_groups:
                self._new_numbers[node.number] = self._next_group_number()
                return f"({self._without_group(node.body)})"
            case Capture():
                return self._node(node.body)
            case AtomicGroup():
                # An engine never backtracks into a lookahead, so capture there and then repeat it.
                number = self._next_group_number()
                return rf"(?:(?=({self._without_group(node.body)}))\{number})"
            case Backreference() if node.number in self._new_numbers:
                flags = "i" if node.ignores_case else ""
                return rf"(?{flags}:\{self._new_numbers[node.number]})"
            case Backreference():  # It refers to a later group, which has matched nothing yet.
                return "(?:x{0})"
        raise TypeError(node)

    def _next_group_number(self) -> int:
        self._group_count += 1
        return self._group_count

    def _without_group(self, node: SyntaxNode) -> str:
        """Writes a node that the caller will put in parentheses of its own."""
        return self.alternation(node) if isinstance(node, Alternation) else self._node(node)

    def _repetition(self, node: Repetition) -> str:
        body = self._node(node.body)
        if is_zero_width(node.body):  # Not every engine repeats an assertion, and once is enough.
            return body if node.low else f"(?:{body}|)"
        if isinstance(node.body, Repetition):
            body = f"(?:{body})"
        high = "" if node.high == inf else int(node.high)
        suffix = "?" if node.is_lazy else ""
        return f"{body}{{{node.low},{high}}}{suffix}"


def _char_class(ranges: Ranges) -> str:
    ranges = without_surrogates(ranges)
    if not ranges:  # Engines differ on `[]`, so negate the class of all characters.
        return f"[^{_char_class(EVERYTHING)[1:]}"
    members = (
        _char(start) if end == start + 1 else f"{_char(start)}-{_char(end - 1)}"
        for start, end in ranges
    )
    return f"[{''.join(members)}]"


def _char(code: int) -> str:
    char = chr(code)
    return char if char.isalnum() or not char.isascii() else rf"\x{code:02x}"
