"""Converts a Lark grammar's regexes to terms, and lists the terminals that it can import."""

from processors.regex import charsets
from processors.regex.errors import UnsupportedPatternError
from processors.regex.syntax import parse
from processors.regex.syntax_tree import (
    Alternation,
    Anchor,
    Capture,
    CharSet,
    Repetition,
    SyntaxNode,
)
from processors.regex.terms import RegexTerm, chars, either, repeat, seq

_INT = "[0-9]+"
_DECIMAL = rf"(?:{_INT}\.[0-9]*|\.{_INT})"
_EXPONENT = f"[eE][+-]?{_INT}"
_FLOAT = f"(?:{_INT}{_EXPONENT}|{_DECIMAL}(?:{_EXPONENT})?)"
COMMON_TERMINALS = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": _INT,
    "SIGNED_INT": f"[+-]?{_INT}",
    "DECIMAL": _DECIMAL,
    "_EXP": _EXPONENT,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|{_INT}",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|{_INT})",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": "--.*",
}


def regex_term(pattern: str, flags: str = "") -> RegexTerm:
    r"""As in Python and Rust, `\w` and `\d` are Unicode's, and `.` is all but a line feed.

    Raises UnsupportedPatternError.
    """
    try:
        options = parse(f"(?u{flags}){pattern}").tree.options
    except UnsupportedPatternError as error:  # Its position would count the flags that we added.
        raise UnsupportedPatternError(str(error).partition(" at character")[0]) from None
    return _term(Alternation(tuple(map(_unanchored, options))))


def _unanchored(pieces: tuple[SyntaxNode, ...]) -> tuple[SyntaxNode, ...]:
    """Drops a leading `^` and a trailing `$`, because a terminal is always matched whole."""
    pieces = pieces[1:] if pieces[:1] == (Anchor(at_start=True),) else pieces
    return pieces[:-1] if pieces[-1:] == (Anchor(at_start=False),) else pieces


def _term(piece: SyntaxNode) -> RegexTerm:
    match piece:
        case CharSet(ranges):
            return chars(charsets.NOT_NEWLINE if ranges == charsets.DOT else ranges)
        case Alternation(options):
            return either(*(seq(*map(_term, option)) for option in options))
        case Capture(body=body):
            return _term(body)
        case Repetition(is_lazy=True):
            raise UnsupportedPatternError("a lazy repeat")
        case Repetition(body, low, high):
            return repeat(_term(body), low, high)
    raise UnsupportedPatternError("a lookaround, a boundary, a backreference or an atomic group")
