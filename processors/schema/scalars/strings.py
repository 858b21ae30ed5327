"""JSON strings as terms over their text, quotes and escapes included."""

import json
from collections.abc import Iterable
from functools import lru_cache
from math import inf

from processors.regex.patterns import exactly
from processors.regex.rewrites import open_ended
from processors.regex.syntax import TEXT
from processors.regex.terms import (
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

SHORTCUT = 20  # characters; see `limited`

_ESCAPED = ((0, 0x20), (0x22, 0x23), (0x5C, 0x5D))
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
    """The strings whose content is in `content`, spelled as `json.dumps` spells them.

    One spelling a string is what keeps complements exact: no escape can dodge a pattern.
    """
    if isinstance(content, Words):
        return words(map(quote, content.texts))
    return seq(_QUOTE, escaped(content), _QUOTE)


def outside(term: RegexTerm) -> RegexTerm:
    """The strings, in their one spelling, that `term` does not hold."""
    return both(spelled(TEXT), other_than(open_ended(term, _ANY_ENDING)))


def limited(term: RegexTerm, low: int, high: float) -> RegexTerm:
    """The strings of `term` that have so many code points.

    Before it allows a byte, llguidance looks depth first for a way to finish, and loose patterns
    can lead it all the way to `high`. So the limit gets a branch that adds no string: DEL, and then
    only a few characters. Being lighter, that is tried first, and its states recur at every length.
    """
    if (low, high) == (0, inf):
        return term
    if term is STRING:
        return of_length(low, high)
    if term.plain or not low + 2 * SHORTCUT < high < inf:
        return both(term, of_length(low, high))
    shortcut = seq(
        repeat(_ANY_CHAR, low, high - SHORTCUT - 1), word("\x7f"), repeat(_ANY_CHAR, 0, SHORTCUT)
    )
    return both(term, seq(_QUOTE, either(repeat(_ANY_CHAR, low, high), shortcut), _QUOTE))


def meeting(first: RegexTerm, second: RegexTerm) -> RegexTerm:
    """Like `both`, for sets of strings. A pattern that has been found drops out of the result."""
    if first is STRING:
        return second
    term = both(first, second)
    if not isinstance(term, Both):
        return term
    parts = [part for part in term.parts if part is not spelled(TEXT)]
    opened = [open_ended(part, _ANY_ENDING) for part in parts]
    return term if opened == parts else both(spelled(TEXT), *opened)


@per_term
def escaped(term: RegexTerm) -> RegexTerm:
    """Like `spelled`, without the quotes."""
    match term:
        case Words():
            return words(quote(text)[1:-1] for text in term.texts)
        case Chars():
            escapes = [
                quote(chr(code))[1:-1]
                for span in _ESCAPED
                for code in range(*span)
                if term.matches(chr(code))
            ]
            return either(chars(invert([*invert(term.ranges), *_ESCAPED])), words(escapes))
        case Seq():
            return seq(*map(escaped, term.parts))
        case Either():
            return either(*map(escaped, term.parts))
        case Both():
            parts = [escaped(part) for part in term.parts]
            opened = [open_ended(part, (escaped(TEXT),)) for part in parts]
            return both(*parts) if opened == parts else both(escaped(TEXT), *opened)
        case Repeat():
            return repeat(escaped(term.inner), term.low, term.high)
        case Not():
            return both(
                escaped(TEXT), other_than(open_ended(escaped(term.inner), (escaped(TEXT),)))
            )
    raise TypeError(term)


_ANY_ENDING = (escaped(TEXT), _QUOTE)


def every_spelling(texts: Iterable[str]) -> RegexTerm:
    return either(*(seq(_QUOTE, *map(_spellings, text), _QUOTE) for text in texts))


@lru_cache(4096)
def _spellings(char: str) -> RegexTerm:
    units = char.encode("utf-16-be").hex(" ", 2).split()
    escape = (words({c, c.upper()} - {"U"}) for unit in units for c in "\\u" + unit)
    return either(word(quote(char)[1:-1]), seq(*escape), words(["\\/"] if char == "/" else []))


@per_term
def is_free_string(term: RegexTerm) -> bool:
    """Whether it holds every string, but for a few listed ones."""
    match term:
        case Either():
            return any(map(is_free_string, term.parts))
        case Both():
            return all(is_free_string(part) or _bars_a_few(part) for part in term.parts)
    return term is STRING


def _bars_a_few(term: RegexTerm) -> bool:
    return isinstance(term, Not) and isinstance(term.inner, Words)


def has_free_content(term: RegexTerm) -> bool:
    """Whether its strings are limited in length at most."""
    match term:
        case Either():
            return all(has_free_content(part) or not part.after('"').most for part in term.parts)
        case Seq(parts=(_, Repeat(inner=inner), _)):
            return inner is _ANY_CHAR
    return is_free_string(term)
