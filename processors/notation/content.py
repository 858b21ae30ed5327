"""Converts regex terms over JSON text into terms over the text that a notation writes instead.

The schema's graph describes a string as JSON spells it, with quotes and escapes. A notation may
write it bare or in Python's quotes. So a term for `"a\\n"`, five characters of JSON, has to become
one for the letter and a line feed, or one for `'a\\n'`.
"""

import json
from contextlib import suppress
from typing import NamedTuple

from processors.regex.patterns import exactly
from processors.regex.ranges import invert
from processors.regex.terms import (
    ANYTHING,
    NOTHING,
    TEXT,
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
    other_than,
    per_term,
    repeat,
    seq,
    word,
    words,
)
from processors.schema.graph.lark_builder import alternatives, widened
from processors.schema.scalars.strings import quote
from processors.tokens.quotes import QUOTE

NUMBER_FIRST_BYTES = b"-0123456789"
_ESCAPED_IN_JSON = [*map(chr, range(0x20)), '"', "\\"]
_PYTHON_ESCAPES = {char: quote(char)[1:-1] for char in _ESCAPED_IN_JSON if char != '"'}
_PYTHON_ESCAPES["'"] = "\\'"
# The backslash sequences that a model may write in a Python string. The pattern leaves out those
# that we do not convert to JSON (octal, `\N`, `\U`, `\a` and `\v`), and all of `\udXXX`, which
# holds the surrogates.
_PYTHON_ESCAPE_PATTERN = (
    r"\\(?:[^\x00-\x1f\x7f-\u{10FFFF}0-7NUauvx]|x[0-9a-fA-F]{2}|u[0-9a-cefA-CEF][0-9a-fA-F]{3})"
)


class StringsAndNumbers(NamedTuple):
    strings: list[RegexTerm]  # kept apart, because each becomes a lexeme of its own
    numbers: RegexTerm


def split_scalars(scalars: RegexTerm) -> StringsAndNumbers:
    """Separates a node's strings from its numbers, and leaves out `true`, `false` and `null`."""
    strings, numbers = [], []
    for part in alternatives(widened(scalars)):
        has_strings = part.derive(QUOTE) is not NOTHING
        has_numbers = any(part.derive(byte) is not NOTHING for byte in NUMBER_FIRST_BYTES)
        has_literals = any(map(part.matches, ("true", "false", "null")))
        if has_strings:
            is_mixed = has_numbers or has_literals
            strings.append(both(part, seq(word('"'), TEXT)) if is_mixed else part)
        if has_numbers:
            is_mixed = has_strings or has_literals
            numbers.append(both(part, exactly(r"[-\d].*")) if is_mixed else part)
    return StringsAndNumbers([each for each in strings if each is not NOTHING], either(*numbers))


def content_of(strings: RegexTerm) -> RegexTerm:
    """Returns a term for the decoded content of the JSON strings that `strings` matches."""
    content = _json_unescaped(strings.derive(QUOTE))
    return content if content.is_classic else both(content, TEXT)


@per_term
def _json_unescaped(term: RegexTerm) -> RegexTerm:
    """Returns the texts whose canonical JSON spelling `term` matches, less any closing quote."""
    match term:
        case Words():
            return words(text for text in map(_decode_if_canonical, term.texts) if text is not None)
        case Chars():
            return term
        case Seq() if _starts_an_escape(term.parts[0]):
            return words(char for char in _ESCAPED_IN_JSON if term.matches(quote(char)[1:-1]))
        case Seq():
            return seq(*map(_json_unescaped, term.parts))
        case Either():
            return _merge_single_characters(either(*map(_json_unescaped, term.parts)))
        case Both():
            return both(*map(_json_unescaped, term.parts))
        case Repeat():
            return repeat(_json_unescaped(term.inner), term.low, term.high)
        case Not():
            return other_than(_json_unescaped(term.inner))
    raise TypeError(term)


def _decode_if_canonical(escaped_text: str) -> str | None:
    """Decodes a piece of a JSON string, which may end with the closing quote.

    Returns None if that is not how `json.dumps` would spell the text.
    """
    for string in (f'"{escaped_text}', f'"{escaped_text}"'):
        with suppress(ValueError):
            if quote(text := json.loads(string)) == string:
                return text
    return None


def _starts_an_escape(term: RegexTerm) -> bool:
    return term.max_length <= 2 and (term.matches("\\") or term.matches("\\u"))


def _merge_single_characters(term: RegexTerm) -> RegexTerm:
    """Turns a choice of single characters back into the class that JSON's escapes had split."""
    parts = alternatives(term)
    if not all(
        isinstance(part, Chars | Words) and part.min_length == part.max_length == 1
        for part in parts
    ):
        return term
    ranges = [span for part in parts if isinstance(part, Chars) for span in part.ranges]
    codes = [ord(text) for part in parts if isinstance(part, Words) for text in part.texts]
    return chars([*ranges, *((code, code + 1) for code in codes)]) if ranges else term


def python_string(content: RegexTerm, ended_by: str) -> RegexTerm:
    """Returns a term for the single-quoted Python strings that have this content.

    Constrained content has one spelling. Free content may be spelled as loosely as models do: with
    raw line breaks, unknown escapes, and the bare apostrophes that `Quote.ended_by` allows.
    """
    if content is not TEXT:
        return seq(word("'"), python_escaped(content), word("'"))
    if not ended_by:
        return exactly(rf"'(?:[^'\\]|{_PYTHON_ESCAPE_PATTERN})*'")
    after_apostrophe = chars(invert((ord(c), ord(c) + 1) for c in ended_by + "'\\"))
    apostrophes, escape = repeat(word("'"), 1), exactly(_PYTHON_ESCAPE_PATTERN)
    unit = either(exactly(r"[^'\\]"), escape, seq(apostrophes, either(after_apostrophe, escape)))
    return seq(word("'"), repeat(unit), apostrophes)


@per_term
def python_escaped(term: RegexTerm) -> RegexTerm:
    """Returns the texts of `term` as they are spelled inside a single-quoted Python string."""
    match term:
        case Words():
            return words(text.translate(str.maketrans(_PYTHON_ESCAPES)) for text in term.texts)
        case Chars():
            need_escape = ((ord(char), ord(char) + 1) for char in _PYTHON_ESCAPES)
            escapes = words(text for char, text in _PYTHON_ESCAPES.items() if term.matches(char))
            return either(chars(invert([*invert(term.ranges), *need_escape])), escapes)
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
