"""JSON strings as terms over their text, quotes and escapes included."""

import json
from collections.abc import Iterable
from functools import lru_cache
from math import inf

from processors.regex.patterns import exactly
from processors.regex.ranges import invert, spans
from processors.regex.rewrites import with_open_ending
from processors.regex.terms import (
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

_SHORTCUT_CHARS = 20  # see `with_length`

_MUST_BE_ESCAPED = spans("\x00\x1f", '"', "\\")
_QUOTE = word('"')
_HEX = "[0-9a-fA-F]"
# One code point in any spelling. A surrogate is only ever half of a pair.
_ANY_CHAR = exactly(
    r'[^"\\\x00-\x1f]|\\["\\/bfnrt]'
    rf"|\\u(?:[0-9a-ce-fA-CE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
)

quote = json.JSONEncoder(ensure_ascii=False).encode


def of_length(low: int, high: float) -> RegexTerm:
    return seq(_QUOTE, repeat(_ANY_CHAR, low, high), _QUOTE)


STRING = of_length(0, inf)
BASE64 = exactly(r'"([A-Za-z\d+/]{4})*([A-Za-z\d+/]([AQgw]==|[A-Za-z\d+/][AEIMQUYcgkosw048]=))?"')


def spelled(content: RegexTerm) -> RegexTerm:
    """Returns the JSON strings whose content is in `content`, as `json.dumps` spells them.

    Each string has one spelling. That keeps complements exact, as no escape can evade a pattern.
    """
    if isinstance(content, Words):
        return words(map(quote, content.texts))
    return seq(_QUOTE, escaped(content), _QUOTE)


def other_strings(term: RegexTerm) -> RegexTerm:
    """Returns the strings, each in its one spelling, that are not members of `term`."""
    return both(spelled(TEXT), other_than(with_open_ending(term, _ANY_ENDING)))


def with_length(term: RegexTerm, low: int, high: float) -> RegexTerm:
    """Returns the strings of `term` that have from `low` to `high` code points.

    Before llguidance allows a byte, it searches depth first for a way to finish the lexeme, and a
    loose pattern can lead it all the way to `high`. So the limit gets a second branch, which adds
    no string: a DEL character, and then only a few more. llguidance tries that branch first because
    it is smaller, and the branch has the same states at every length.
    """
    if (low, high) == (0, inf):
        return term
    if term is STRING:
        return of_length(low, high)
    if term.is_classic or not low + 2 * _SHORTCUT_CHARS < high < inf:
        return both(term, of_length(low, high))
    shortcut = seq(
        repeat(_ANY_CHAR, low, high - _SHORTCUT_CHARS - 1),
        word("\x7f"),
        repeat(_ANY_CHAR, 0, _SHORTCUT_CHARS),
    )
    return both(term, seq(_QUOTE, either(repeat(_ANY_CHAR, low, high), shortcut), _QUOTE))


def common_strings(first: RegexTerm, second: RegexTerm) -> RegexTerm:
    """Intersects two sets of strings, so that a pattern drops out once it has been matched."""
    if first is STRING:
        return second
    term = both(first, second)
    if not isinstance(term, Both):
        return term
    parts = [part for part in term.parts if part is not spelled(TEXT)]
    opened = [with_open_ending(part, _ANY_ENDING) for part in parts]
    return term if opened == parts else both(spelled(TEXT), *opened)


@per_term
def escaped(term: RegexTerm) -> RegexTerm:
    """Does what `spelled` does, without adding the quotes."""
    match term:
        case Words():
            return words(quote(text)[1:-1] for text in term.texts)
        case Chars():
            escapes = [
                quote(chr(code))[1:-1]
                for span in _MUST_BE_ESCAPED
                for code in range(*span)
                if term.matches(chr(code))
            ]
            return either(chars(invert([*invert(term.ranges), *_MUST_BE_ESCAPED])), words(escapes))
        case Seq():
            return seq(*map(escaped, term.parts))
        case Either():
            return either(*map(escaped, term.parts))
        case Both():
            parts = [escaped(part) for part in term.parts]
            opened = [with_open_ending(part, (escaped(TEXT),)) for part in parts]
            return both(*parts) if opened == parts else both(escaped(TEXT), *opened)
        case Repeat():
            return repeat(escaped(term.inner), term.low, term.high)
        case Not():
            return both(
                escaped(TEXT), other_than(with_open_ending(escaped(term.inner), (escaped(TEXT),)))
            )
    raise TypeError(term)


_ANY_ENDING = (escaped(TEXT), _QUOTE)


def every_spelling(texts: Iterable[str]) -> RegexTerm:
    """Returns the JSON strings for these texts, with each character in any of its escapes."""
    return either(*(seq(_QUOTE, *map(_spellings, text), _QUOTE) for text in texts))


@lru_cache(4096)
def _spellings(char: str) -> RegexTerm:
    units = char.encode("utf-16-be").hex(" ", 2).split()
    escape = (words({c, c.upper()} - {"U"}) for unit in units for c in "\\u" + unit)
    return either(word(quote(char)[1:-1]), seq(*escape), word("\\/") if char == "/" else NOTHING)


@per_term
def _is_any_string(term: RegexTerm) -> bool:
    """Returns whether every string is a member, except perhaps for a list of them."""
    match term:
        case Either():
            return any(map(_is_any_string, term.parts))
        case Both():
            return all(_is_any_string(part) or _excludes_only_words(part) for part in term.parts)
    return term is STRING


def _excludes_only_words(term: RegexTerm) -> bool:
    return isinstance(term, Not) and isinstance(term.inner, Words)


def has_free_content(term: RegexTerm) -> bool:
    """Returns whether the term's strings are limited in nothing but their length."""
    match term:
        case Either():
            return all(
                has_free_content(part) or not part.after('"').max_length for part in term.parts
            )
        case Seq(parts=(_, Repeat(inner=inner), _)):
            return inner is _ANY_CHAR
    return _is_any_string(term)
