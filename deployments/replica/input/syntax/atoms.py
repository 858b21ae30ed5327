"""Splits a template's output into atoms, so that no marker is cut in the middle.

An *atom* is a control token's name, a tag such as `</invoke>` or `[ARGS]`, a word, a run of
whitespace, or any other single character. `<a>x` and `<b>x` have no atom of prefix in common.
"""

import re
from itertools import takewhile

from processors.tokens.vocabulary import Vocabulary

# The `>` is optional because a piece of text may stop inside a tag, as `<function name="` does.
_TAG = r"<[^<>\n]*>?|\[[A-Z_/ ]{4,}\]"


class Atomizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._control_names = vocabulary.control_names
        self._tag = re.compile(f"{self._control_names.pattern}|{_TAG}")
        self._atom = re.compile(rf"{self._tag.pattern}|\w+|\s+|.", re.DOTALL)

    def split(self, text: str) -> list[str]:
        return [atom[0] for atom in self._atom.finditer(text)]

    def visible(self, text: str) -> list[re.Match[str]]:
        """Returns the atoms that are not whitespace, with their places."""
        return [atom for atom in self._atom.finditer(text) if not atom[0].isspace()]

    def leading_tag(self, text: str) -> str:
        """Returns the tag or control token that the text starts with, or "" if there is none."""
        tag = self._tag.match(text)
        return tag[0] if tag else ""

    def has_control_token(self, text: str) -> bool:
        return bool(self._control_names.search(text))

    def common_prefix(self, *texts: str) -> str:
        return "".join(shared_start([self.split(text) for text in texts]))

    def common_suffix(self, *texts: str) -> str:
        return "".join(reversed(shared_start([self.split(text)[::-1] for text in texts])))


def shared_start(sequences: list[list[str]]) -> list[str]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
