"""Reads Lark, as OpenAI's custom tools and vLLM take it."""

from processors.errors import show
from processors.grammars.ignoring import with_gaps
from processors.grammars.lark_regexes import COMMON, regex_term
from processors.grammars.reader import Reader
from processors.grammars.rules import (
    Expression,
    Loop,
    Name,
    Rules,
    joined,
    names_in,
    replaced,
)
from processors.regex.charsets import in_any_case, spans
from processors.regex.syntax import UnsupportedPatternError
from processors.regex.terms import EMPTY, RegexTerm, chars, seq, word

_NAME = r"[A-Za-z_](?:\w|-(?!>))*"
_QUOTE = "[\"']"
_OPTIONS = r"\[[^\]\n]*\]|\{[^}\n]*\}"  # of a rule: llguidance's attributes, or Lark's parameters


def read(text: str) -> Rules:
    """Raises SchemaError."""
    return _LarkReader(text).rules()


class _LarkReader(Reader):
    """Aliases, priorities and the marks `?` and `!` shape a parse tree, so they are passed over."""

    COMMENT = "#|//"
    _DEFINITION = rf"[?!]{{0,2}}({_NAME})({_OPTIONS})?(?:\.-?\d+)?[ \t]*:"
    HEAD = rf"{_DEFINITION}|%(?!json|regex|lark)[a-z]"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._bodies: dict[str, Expression] = {}
        self._places: dict[str, int] = {}  # where each name is defined
        self._ignored: list[tuple[Expression, int]] = []
        self._terminals: dict[str, RegexTerm | None] = {}  # None while it is being worked out

    def rules(self) -> Rules:
        while self._has_another_definition():
            self._statement()
        self._check_names("start", self._bodies)
        bodies = {name: body for name, body in self._bodies.items() if not _is_terminal(name)}
        rules = Rules(Name("start"), bodies).replaced(self._resolved)
        ignored = [self._term(*each) for each in self._ignored]
        return with_gaps(rules, ignored) if ignored else rules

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
        elif self._take(r"%llguidance\s*\{\s*\}"):  # which only says that this is Lark
            pass
        else:
            self._refuse_directive()
            raise self._unexpected("a rule, as in `name: ...`")

    def _define(self, name: str, body: Expression, place: int) -> None:
        if self._bodies.setdefault(name, body) is not body:
            raise self._error(f"{show(name)} is defined twice", place)
        self._places[name] = place

    def _import(self, place: int) -> None:
        if one := self._take_next(rf"common\.({_NAME})(?:[ \t]*->[ \t]*({_NAME}))?"):
            imported = {one[2] or one[1]: one[1]}
        elif several := self._take(r"common[ \t]*\(([\w\s,]*)\)"):
            imported = {name: name for name in several[1].replace(",", " ").split()}
        else:
            raise self._error("only the terminals of `common` can be imported", place)
        for alias, name in imported.items():
            if name not in COMMON:
                raise self._error(f"`common` has no terminal {show(name)}", place)
            self._define(alias, regex_term(COMMON[name]), place)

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
            return self._use(name)
        self._refuse_token()
        self._refuse_directive()
        raise self._unexpected("a string, a regex, a name or a group")

    def _count(self) -> tuple[int, float] | None:
        if match := self._take_next(r"~[ \t]*(\d{1,9})(?:[ \t]*\.\.[ \t]*(\d{1,9}))?"):
            return int(match[1]), int(match[2] or match[1])
        return super()._count()

    def _literal(self, quote: str) -> RegexTerm:
        """A string, one in any case, or a range between two."""
        opened, text = self._position - 1, self._string(quote)
        if self._take("i"):
            return seq(*(chars(in_any_case(spans(char))) for char in text))
        if not (second := self._take(rf"[ \t]*\.\.[ \t]*({_QUOTE})")):
            return word(text)
        last = self._string(second[1])
        if len(text) != 1 or len(last) != 1 or last < text:
            raise self._error("a range runs from one character up to another", opened)
        return chars(spans(text + last))

    def _regex(self) -> RegexTerm:
        opened = self._position
        match = self._take(rf"/((?:\\.|(?!{self._at_next_head})[^/\\])+)/(?P<flags>[imsux]*)")
        if not match:
            raise self._error("this / is never closed")
        try:
            return regex_term(match[1], match["flags"])
        except UnsupportedPatternError as error:
            raise self._error(f"this regex has {error}, which is not supported", opened) from None

    def _refuse_directive(self) -> None:
        if directive := self._peek(r"%\w+"):
            raise self._error(f"{show(directive[0])} is not supported")

    def _resolved(self, leaf: RegexTerm | Name) -> Expression:
        if isinstance(leaf, Name) and _is_terminal(leaf.rule):
            return self._terminal(leaf.rule)
        return leaf

    def _terminal(self, name: str) -> RegexTerm:
        if name not in self._terminals:
            self._terminals[name] = None
            self._terminals[name] = self._term(self._bodies[name], self._places[name])
        if (term := self._terminals[name]) is None:
            raise self._error(f"the terminal {show(name)} leads back to itself", self._places[name])
        return term

    def _term(self, body: Expression, place: int) -> RegexTerm:
        if rule := next((name for name in names_in(body) if not _is_terminal(name)), None):
            raise self._error(
                f"only terminals can be named here, and {show(rule)} is a rule", place
            )
        term = joined(replaced(body, self._resolved))
        assert isinstance(term, RegexTerm)
        return term


def _is_terminal(name: str) -> bool:
    return name.isupper()
