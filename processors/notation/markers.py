"""Splits a notation's markers into text, control tokens and placeholders.

For example, Kimi's marker `:«number»<|tool_call_argument_begin|>` becomes the text ":", a wildcard
of one to four digits, and the id of a control token.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from processors.schema.layout import MAX_WHITESPACE_CHARS, Whitespace
from processors.tokens.vocabulary import Vocabulary


class Wildcard(NamedTuple):
    """Text that the model is free to choose and that adds nothing to the JSON, as a call's id."""

    characters: str
    min_length: int
    max_length: int
    default: str = ""  # the text to use when we write the marker ourselves


class KeyBackreference(NamedTuple):
    """A repeat of the current member's key, as in the closing tag of `<city>Oslo</city>`."""


MarkerPart = str | int | Wildcard | KeyBackreference  # an int is the id of a control token

NAME_AGAIN = "«name»"  # a repeat of the tool's name, in the marker that follows that name

_DIGITS = "0123456789"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_PLACEHOLDERS: dict[str, MarkerPart] = {
    "«space»": Wildcard(" ", 0, 1, default=" "),
    "«line»": Wildcard("\n", 0, 1),
    "«number»": Wildcard(_DIGITS, 1, 4, default="0"),
    "«id»": Wildcard(_DIGITS + _LETTERS + _LETTERS.upper(), 9, 9, default="0" * 9),
    "«call_id»": Wildcard(_DIGITS + _LETTERS + _LETTERS.upper() + "_-", 1, 48, default="0"),
    "«pad»": Wildcard(" \t\n", 0, 32),
    "«key»": KeyBackreference(),
    NAME_AGAIN: KeyBackreference(),
}
_FLEXIBLE_WHITESPACE = Wildcard(" \t\n\r", 0, MAX_WHITESPACE_CHARS)
# These two placeholders follow the request's `whitespace` option. «blank» is the place after JSON's
# comma or colon, and «gap» is any other place where JSON allows whitespace.
_WHITESPACE_PLACEHOLDERS: dict[Whitespace, dict[str, MarkerPart]] = {
    "spaced": {"«blank»": " ", "«gap»": ""},
    "compact": {"«blank»": "", "«gap»": ""},
    "flexible": {"«blank»": _FLEXIBLE_WHITESPACE, "«gap»": _FLEXIBLE_WHITESPACE},
}


class Lexicon:
    """The names that are special in a marker, for one vocabulary and one `whitespace` option."""

    def __init__(self, control_tokens: Mapping[int, str], whitespace: Whitespace) -> None:
        self.whitespace = whitespace
        token_ids: dict[str, MarkerPart] = {name: token for token, name in control_tokens.items()}
        self._parts_by_name = token_ids | _PLACEHOLDERS | _WHITESPACE_PLACEHOLDERS[whitespace]

    def split(self, marker: str) -> list[MarkerPart]:
        known = self._parts_by_name
        names = sorted((name for name in known if name in marker), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, names))})", marker) if names else [marker]
        return [part for piece in pieces if (part := known.get(piece, piece)) != ""]


def lexicon_of(vocabulary: Vocabulary, whitespace: Whitespace) -> Lexicon:
    """Builds a lexicon. The signature is the one that `Vocabulary.cached` needs to cache it."""
    return Lexicon(vocabulary.controls, whitespace)
