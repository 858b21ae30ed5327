"""Reads GBNF, as llama.cpp and XGrammar write it."""

import re

from processors.grammars.reader import TOKEN_REFERENCE, Reader
from processors.grammars.rules import Expression, Name, Rules, Token
from processors.regex.ranges import EVERYTHING, invert, spans
from processors.regex.terms import RegexTerm, chars, word

_NAME = r"[A-Za-z0-9_-]+"
_PUNCTUATION = r"[ -/:-@\[-`{-~]"


def is_gbnf(text: str) -> bool:
    """Whether a rule is defined with `::=`. Lark's definitions have a plain colon."""
    return bool(re.search(r"""^[^#/"'\n]*::=""", text, re.MULTILINE))


def read(text: str) -> Rules:
    """Raises SchemaError."""
    return _GbnfReader(text).rules()


class _GbnfReader(Reader):
    COMMENT = "#"
    DEFINITION_START = rf"({_NAME})[ \t]*::="

    def rules(self) -> Rules:
        bodies: dict[str, Expression] = {}
        while self._has_another_definition():
            if not (head := self._take(self.DEFINITION_START)):
                raise self._unexpected("a rule, as in `name ::= ...`")
            bodies[head[1]] = self._body()  # As in llama.cpp, a name's last definition wins.
        self._check_names("root", bodies)
        return Rules(Name("root"), bodies)

    def _atom(self) -> Expression:
        if self._take('"'):
            return word(self._string('"'))
        if self._take(r"\["):
            return self._character_class()
        if self._take(r"\("):
            return self._group(")")
        if self._take(r"\."):
            return chars(EVERYTHING)
        if name := self._take(_NAME):
            return self._reference(name)
        if token := self._take(TOKEN_REFERENCE):
            return Token(token[0], token.start())
        raise self._unexpected("a string, a class, a name or a group")

    def _character_class(self) -> RegexTerm:
        """Reads a character class, starting just after its opening bracket."""
        opened_at = self._position - 1
        is_negated = self._take(r"\^")
        members = []
        while not self._take(r"\]"):
            first = last = self._character(opened_at, _PUNCTUATION)
            if self._take(r"-(?!\])"):
                last = self._character(opened_at, _PUNCTUATION)
            if last < first:
                raise self._error("this class has a range that runs backwards", opened_at)
            members.append(first + last)
        return chars(invert(spans(*members)) if is_negated else spans(*members))
