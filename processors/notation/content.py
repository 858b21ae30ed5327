"""From a term over JSON text to terms over what a notation writes in its place."""

import json
from contextlib import suppress
from typing import NamedTuple

from processors.regex.patterns import exactly
from processors.regex.syntax import TEXT
from processors.regex.terms import (
    ANYTHING,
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
    chars,
    either,
    invert,
    other_than,
    per_term,
    repeat,
    seq,
    word,
    words,
)
from processors.schema.graph.lark_lowering import alternatives, widened
from processors.schema.scalars.strings import quote
from processors.tokens.quotes import QUOTE

NUMBER_STARTS = b"-0123456789"
_ESCAPED_IN_JSON = [*map(chr, range(0x20)), '"', "\\"]
_IN_PYTHON = {char: quote(char)[1:-1] for char in _ESCAPED_IN_JSON if char != '"'} | {"'": "\\'"}
_PYTHON_ESCAPE = (
    r"\\(?:[^\x00-\x1f\x7f-\u{10FFFF}0-7NUauvx]|x[0-9a-fA-F]{2}|u[0-9a-cefA-CEF][0-9a-fA-F]{3})"
)


class Kinds(NamedTuple):
    """A node's scalars. Each of the strings becomes a lexeme of its own."""

    strings: list[RegexTerm]
    numbers: RegexTerm


def kinds_of(scalars: RegexTerm) -> Kinds:
    strings, numbers = [], []
    for part in alternatives(widened(scalars)):
        is_string = part.derive(QUOTE) is not NOTHING
        is_number = any(part.derive(start) is not NOTHING for start in NUMBER_STARTS)
        is_mixed = is_string + is_number + any(map(part.matches, ("true", "false", "null"))) > 1
        if is_string:
            strings.append(both(part, seq(word('"'), TEXT)) if is_mixed else part)
        if is_number:
            numbers.append(both(part, exactly(r"[-\d].*")) if is_mixed else part)
    return Kinds([each for each in strings if each is not NOTHING], either(*numbers))


def content_of(strings: RegexTerm) -> RegexTerm:
    """The texts that these JSON strings stand for."""
    content = _unspelled(strings.derive(QUOTE))
    return content if content.plain else both(content, TEXT)


@per_term
def _unspelled(term: RegexTerm) -> RegexTerm:
    """The texts whose usual spelling is in `term`. A closing quote counts for nothing."""
    match term:
        case Words():
            return words(text for text in map(_decoded, term.texts) if text is not None)
        case Chars():
            return term
        case Seq() if _starts_an_escape(term.parts[0]):
            return words(char for char in _ESCAPED_IN_JSON if term.matches(quote(char)[1:-1]))
        case Seq():
            return seq(*map(_unspelled, term.parts))
        case Either():
            return _with_one_class(either(*map(_unspelled, term.parts)))
        case Both():
            return both(*map(_unspelled, term.parts))
        case Repeat():
            return repeat(_unspelled(term.inner), term.low, term.high)
        case Not():
            return other_than(_unspelled(term.inner))
    raise TypeError(term)


def _decoded(spelled: str) -> str | None:
    for string in (f'"{spelled}', f'"{spelled}"'):
        with suppress(ValueError):
            if quote(text := json.loads(string)) == string:
                return text
    return None


def _starts_an_escape(term: RegexTerm) -> bool:
    return term.most <= 2 and (term.matches("\\") or term.matches("\\u"))


def _with_one_class(term: RegexTerm) -> RegexTerm:
    """Characters that JSON spells in different ways are one class again."""
    parts = alternatives(term)
    if not all(isinstance(part, Chars | Words) and part.least == part.most == 1 for part in parts):
        return term
    spans = [span for part in parts if isinstance(part, Chars) for span in part.ranges]
    codes = [ord(text) for part in parts if isinstance(part, Words) for text in part.texts]
    return chars([*spans, *((code, code + 1) for code in codes)]) if spans else term


def in_apostrophes(content: RegexTerm, followers: str) -> RegexTerm:
    """Python's strings. A free one may hold what Python reads in spite of its rules."""
    if content is not TEXT:
        return seq(word("'"), python_escaped(content), word("'"))
    if not followers:
        return exactly(rf"'(?:[^'\\]|{_PYTHON_ESCAPE})*'")
    after_apostrophe = chars(invert((ord(c), ord(c) + 1) for c in followers + "'\\"))
    apostrophes, escape = repeat(word("'"), 1), exactly(_PYTHON_ESCAPE)
    unit = either(exactly(r"[^'\\]"), escape, seq(apostrophes, either(after_apostrophe, escape)))
    return seq(word("'"), repeat(unit), apostrophes)


@per_term
def python_escaped(term: RegexTerm) -> RegexTerm:
    match term:
        case Words():
            return words(text.translate(str.maketrans(_IN_PYTHON)) for text in term.texts)
        case Chars():
            special = ((ord(char), ord(char) + 1) for char in _IN_PYTHON)
            escapes = words(escape for char, escape in _IN_PYTHON.items() if term.matches(char))
            return either(chars(invert([*invert(term.ranges), *special])), escapes)
        case Seq():
            return seq(*map(python_escaped, term.parts))
        case Either():
            return either(*map(python_escaped, term.parts))
        case Both():
            return both(*map(python_escaped, term.parts))
        case Repeat():
            return repeat(python_escaped(term.inner), term.low, term.high)
        case Not() if term is ANYTHING:
            return python_escaped(TEXT)
        case Not():
            return both(python_escaped(TEXT), other_than(python_escaped(term.inner)))
    raise TypeError(term)
