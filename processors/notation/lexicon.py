"""Splits markers into text, control tokens and wildcards, for one vocabulary.

A notation is read as bytes. There a control token is `\\xff`, its number and `\\xfe`, which no
UTF-8 holds: so a string may spell a control token's name, and it stays text.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from processors.schema.layout import MAX_GAP, Whitespace
from processors.tokens.vocabulary import Vocabulary

CONTROL = 0xFF
_CONTROL_TOKEN = re.compile(rb"\xff(\d+)\xfe")


class Wildcard(NamedTuple):
    """Text that the model chooses, and that means nothing."""

    characters: str
    least: int
    most: int
    usual: str = ""  # what we write


class KeyBackreference(NamedTuple):
    """The key of the member that ends here, as in a closing tag."""


Part = str | int | Wildcard | KeyBackreference  # a number is a control token

_DIGITS = "0123456789"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_WILDCARDS: dict[str, Part] = {
    "«space»": Wildcard(" ", 0, 1, " "),
    "«line»": Wildcard("\n", 0, 1),
    "«number»": Wildcard(_DIGITS, 1, 4, "0"),
    "«id»": Wildcard(_DIGITS + _LETTERS + _LETTERS.upper(), 9, 9, "0" * 9),
    "«key»": KeyBackreference(),
}
_GAP = Wildcard(" \t\n\r", 0, MAX_GAP)
# In JSON: a blank follows a comma or a colon, and a gap is any other place for whitespace.
_SPACING: dict[Whitespace, dict[str, Part]] = {
    "spaced": {"«blank»": " ", "«gap»": ""},
    "compact": {"«blank»": "", "«gap»": ""},
    "flexible": {"«blank»": _GAP, "«gap»": _GAP},
}


class Lexicon:
    def __init__(self, controls: Mapping[int, str], whitespace: Whitespace) -> None:
        self.whitespace = whitespace
        tokens: dict[str, Part] = {name: token for token, name in controls.items()}
        self._named = tokens | _WILDCARDS | _SPACING[whitespace]

    def parts(self, marker: str) -> list[Part]:
        names = sorted((name for name in self._named if name in marker), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, names))})", marker) if names else [marker]
        return [part for piece in pieces if (part := self._named.get(piece, piece)) != ""]


def lexicon_of(vocabulary: Vocabulary, whitespace: Whitespace) -> Lexicon:
    return Lexicon(vocabulary.controls, whitespace)


def control_bytes(token: int) -> bytes:
    return b"\xff%d\xfe" % token


def token_bytes(vocabulary: Vocabulary, token: int) -> bytes:
    return vocabulary.tokens[token] or control_bytes(token)


def tokens_of(vocabulary: Vocabulary, text: bytes, briefly: bool = False) -> list[int]:
    tokenize = vocabulary.tokenize_briefly if briefly else vocabulary.tokenize
    tokens: list[int] = []
    for index, piece in enumerate(_CONTROL_TOKEN.split(text)):
        tokens += [int(piece)] if index % 2 else tokenize(piece)
    return tokens


def first_tokens(vocabulary: Vocabulary, text: bytes) -> list[int]:
    """Those that `text` starts with."""
    control = _CONTROL_TOKEN.match(text)
    return [int(control[1])] if control else vocabulary.prefixes(text)
