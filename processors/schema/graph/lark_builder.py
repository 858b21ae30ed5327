"""Writes the text of a grammar in llguidance's Lark dialect, with terms as its terminals.

A client's text only ever appears as escaped code points inside a regex, so it cannot be syntax.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf

from processors.regex.terms import (
    NOTHING,
    Both,
    Chars,
    Either,
    Not,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    both,
    either,
    per_term,
)


class LarkBuilder:
    """Collects the lines of a Lark grammar, and defines each terminal once."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._terminals: dict[RegexTerm, str] = {}
        self._lazy_symbols: set[str] = set()

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def define(self, name: str, options: list[str]) -> None:
        self._lines.append(name + ": " + "\n | ".join(options))

    def terminal(self, term: RegexTerm) -> str:
        if term not in self._terminals:
            definition = self._expression(term if term.lowerable else widened(term))
            self._terminals[term] = name = f"T{len(self._terminals)}"
            self._lines.append(f"{name}: {definition}")
        return self._terminals[term]

    def lazy(self, term: RegexTerm) -> str:
        """Returns a symbol for the shortest match of `term`. A terminal takes the longest."""
        terminal = self.terminal(term)
        if (name := f"lazy_{terminal.lower()}") not in self._lazy_symbols:
            self._lazy_symbols.add(name)
            self.define(f"{name}[lazy]", [terminal])
        return name

    def _expression(self, term: RegexTerm) -> str:
        if term.is_classic:
            return f"/{_regex(term)}/"
        match term:
            case Not():
                return f"~{self.terminal(term.inner)}"
            case Repeat():
                return self.terminal(term.inner) + quantifier(term.low, term.high)
            case Seq() | Either() | Both():
                operator = {Seq: " ", Either: " | ", Both: " & "}[type(term)]
                return operator.join(map(self.terminal, term.parts))
        raise TypeError(term)


class Embedded(Seq, ABC):
    """The strings that a client's own grammar accepts. Outside lowering, it acts as any string."""

    @abstractmethod
    def write(
        self,
        builder: LarkBuilder,
        before: RegexTerm,
        spell: Callable[[RegexTerm], RegexTerm],
        after: RegexTerm,
    ) -> str:
        """Defines such a string between quotes or tags, and returns its symbol.

        `spell` escapes the string's text.
        """


def alternatives(term: RegexTerm) -> list[RegexTerm]:
    """Splits a union, so that each branch can be a lexeme of its own.

    llguidance's fast path for plain text works only if a string is a lexeme by itself.
    """
    parts = term.parts if isinstance(term, Either) else [term]
    return [part for part in parts if part is not NOTHING]


def widened(term: RegexTerm) -> RegexTerm:
    """Drops the parts that only a guard can enforce, which are always intersected with others."""
    if term.lowerable:
        return term
    match term:
        case Both():
            return both(*(part for part in term.parts if part.lowerable))
        case Either():
            return either(*map(widened, term.parts))
    raise TypeError(term)


def quantifier(low: int, high: float) -> str:
    if high == inf:
        return f"{{{low},}}" if low else "*"
    return f"{{{low},{int(high)}}}"


@per_term
def _regex(term: RegexTerm) -> str:
    match term:
        case Words():
            texts = "|".join(map(_escape_text, sorted(term.texts)))
            return f"(?:{texts})" if term is not NOTHING else r"[^\s\S]"
        case Chars():
            ranges = (
                f"{_escape_code(start)}-{_escape_code(end - 1)}" for start, end in term.ranges
            )
            return f"[{''.join(ranges)}]"
        case Seq():
            return "".join(map(_regex, term.parts))
        case Either():
            return f"(?:{'|'.join(sorted(map(_regex, term.parts)))})"
        case Repeat():
            return f"(?:{_regex(term.inner)}){quantifier(term.low, term.high)}"
    raise TypeError(term)


def _escape_code(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else rf"\x{{{code:x}}}"


class _EscapeTable(dict[int, str]):
    def __missing__(self, code: int) -> str:
        return _escape_code(code)


_ESCAPES = _EscapeTable(
    {code: _escape_code(code) for code in range(128)} | {ord(c): c for c in '"_'}
)


def _escape_text(text: str) -> str:
    return text.translate(_ESCAPES)
