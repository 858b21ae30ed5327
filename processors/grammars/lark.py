"""Reads Lark without llguidance's extensions, as OpenAI's custom tools take it."""

from processors.errors import show
from processors.grammars.ignoring import with_ignored
from processors.grammars.lark_regexes import COMMON_TERMINALS, regex_term
from processors.grammars.reader import TOKEN_REFERENCE, Reader
from processors.grammars.rules import (
    Expression,
    Leaf,
    Loop,
    Name,
    Rules,
    joined,
    names_in,
    replaced,
)
from processors.regex.charsets import in_any_case
from processors.regex.errors import UnsupportedPatternError
from processors.regex.ranges import spans
from processors.regex.terms import EMPTY, RegexTerm, chars, seq, word

_NAME = r"[A-Za-z_](?:\w|-(?!>))*"
_QUOTE = "[\"']"
_RULE_OPTIONS = r"\[[^\]\n]*\]|\{[^}\n]*\}"  # llguidance's attributes, or a template's parameters


def read(text: str) -> Rules:
    """Raises SchemaError."""
    return _LarkReader(text).rules()


class _LarkReader(Reader):
    """Aliases, priorities and the marks `?` and `!` only shape a parse tree, and are skipped."""

    COMMENT = "#|//"
    _DEFINITION = rf"[?!]{{0,2}}({_NAME})({_RULE_OPTIONS})?(?:\.-?\d+)?[ \t]*:"
    DEFINITION_START = rf"{_DEFINITION}|%(?!json|regex|lark)[a-z]"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._bodies: dict[str, Expression] = {}
        self._defined_at: dict[str, int] = {}
        self._ignored: list[tuple[Expression, int]] = []  # each `%ignore`, and its position
        self._terminals: dict[str, RegexTerm | None] = {}  # None while it is being resolved

    def rules(self) -> Rules:
        while self._has_another_definition():
            self._statement()
        self._check_names("start", self._bodies)
        bodies = {name: body for name, body in self._bodies.items() if not _is_terminal(name)}
        rules = Rules(Name("start"), bodies).replaced(self._inline_terminal)
        ignored = [self._as_term(*each) for each in self._ignored]
        return with_ignored(rules, ignored) if ignored else rules

    def _statement(self) -> None:
        start = self._position
        if head := self._take(self._DEFINITION):
            if head[2]:
                raise self._error(f"a rule cannot take {show(head[2])}", start)
            self._define(head[1], self._body(), start)
        elif self._take(r"%ignore\b"):
            self._ignored.append((self._body(), start))
        elif self._take(r"%import\b"):
            self._import(start)
        elif self._take(r"%llguidance\s*\{\s*\}"):  # It only says that the grammar is Lark.
            pass
        else:
            self._refuse_directive()
            raise self._unexpected("a rule, as in `name: ...`")

    def _define(self, name: str, body: Expression, position: int) -> None:
        if self._bodies.setdefault(name, body) is not body:
            raise self._error(f"{show(name)} is defined twice", position)
        self._defined_at[name] = position

    def _import(self, position: int) -> None:
        if one := self._take_after_blanks(rf"common\.({_NAME})(?:[ \t]*->[ \t]*({_NAME}))?"):
            imported = {one[2] or one[1]: one[1]}
        elif several := self._take(r"common[ \t]*\(([\w\s,]*)\)"):
            imported = {name: name for name in several[1].replace(",", " ").split()}
        else:
            raise self._error("only the terminals of `common` can be imported", position)
        for alias, name in imported.items():
            if name not in COMMON_TERMINALS:
                raise self._error(f"`common` has no terminal {show(name)}", position)
            self._define(alias, regex_term(COMMON_TERMINALS[name]), position)

    def _atom(self) -> Expression:
        if quote := self._take(_QUOTE):
            return self._literal(quote[0])
        if self._peek("/"):
            return self._regex()
        if self._take(r"\("):
            return self._group(")")
        if self._take(r"\["):
            return Loop(self._group("]"), 0, 1)
        if self._take(rf"->[ \t]*{_NAME}"):
            return EMPTY
        if name := self._take(_NAME):
            return self._reference(name)
        if self._peek(TOKEN_REFERENCE):
            raise self._error("a tool's input is text, and cannot hold a token of the model")
        self._refuse_directive()
        raise self._unexpected("a string, a regex, a name or a group")

    def _repeat_bounds(self) -> tuple[int, float] | None:
        if match := self._take_after_blanks(r"~[ \t]*(\d{1,9})(?:[ \t]*\.\.[ \t]*(\d{1,9}))?"):
            return int(match[1]), int(match[2] or match[1])
        return super()._repeat_bounds()

    def _literal(self, quote: str) -> RegexTerm:
        """Reads `"text"`, `"text"i` or `"a".."z"`, starting just after the opening quote."""
        opened_at, text = self._position - 1, self._string(quote)
        if self._take("i"):
            return seq(*(chars(in_any_case(spans(char))) for char in text))
        if not (second := self._take(rf"[ \t]*\.\.[ \t]*({_QUOTE})")):
            return word(text)
        last = self._string(second[1])
        if len(text) != 1 or len(last) != 1 or last < text:
            raise self._error("a range runs from one character up to another", opened_at)
        return chars(spans(text + last))

    def _regex(self) -> RegexTerm:
        opened_at = self._position
        match = self._take(rf"/((?:\\.|(?!{self._next_definition})[^/\\])+)/(?P<flags>[imsux]*)")
        if not match:
            raise self._error("this / is never closed")
        try:
            return regex_term(match[1], match["flags"])
        except UnsupportedPatternError as error:
            raise self._error(
                f"this regex has {error}, which is not supported", opened_at
            ) from None

    def _refuse_directive(self) -> None:
        if directive := self._peek(r"%\w+"):
            raise self._error(f"{show(directive[0])} is not supported")

    def _inline_terminal(self, leaf: Leaf) -> Expression:
        if isinstance(leaf, Name) and _is_terminal(leaf.rule):
            return self._terminal(leaf.rule)
        return leaf

    def _terminal(self, name: str) -> RegexTerm:
        if name not in self._terminals:
            self._terminals[name] = None
            self._terminals[name] = self._as_term(self._bodies[name], self._defined_at[name])
        if (term := self._terminals[name]) is None:
            raise self._error(
                f"the terminal {show(name)} leads back to itself", self._defined_at[name]
            )
        return term

    def _as_term(self, body: Expression, position: int) -> RegexTerm:
        if rule := next((name for name in names_in(body) if not _is_terminal(name)), None):
            raise self._error(
                f"only terminals can be named here, and {show(rule)} is a rule", position
            )
        term = joined(replaced(body, self._inline_terminal))
        assert isinstance(term, RegexTerm)
        return term


def _is_terminal(name: str) -> bool:
    return name.isupper()
