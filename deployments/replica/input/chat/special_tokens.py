"""Keeps a client's text from becoming a control token, which could open a turn, say.

Before rendering, a random *seam* is put wherever a client's text could be part of a control token's
name. A name in the rendered prompt that has a seam in it is tokenized as text. No seam stays.

A client needs no whole name. A template that writes `'<' + key + '>'` makes one of the key
`|im_end|`, and two texts may meet with nothing between them. So edges get seams too.
"""

import re
import secrets
import string
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from processors.tokens.vocabulary import Vocabulary

_BRACKETS = string.punctuation + "\uff5c"


class SpecialTokenEscaper:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._seam = str(10**38 + secrets.randbits(120))  # no template's filter alters digits
        self._name_ahead = re.compile(f"(?=({vocabulary.control_names.pattern})).", re.DOTALL)
        names = set(vocabulary.controls.values())
        self._longest = max(map(len, names), default=0)
        self._heads = {name[:at] for name in names for at in range(1, len(name))}
        self._tails = {name[at:] for name in names for at in range(1, len(name))}
        self._middles = {
            name[start:end]
            for name in names
            for start in range(1, len(name) - len(name.lstrip(_BRACKETS)) + 1)
            for end in range(max(start + 1, len(name.rstrip(_BRACKETS))), len(name))
        }

    def sewn(self, value: Any) -> Any:
        """Text, or JSON with text in its keys and values."""
        if isinstance(value, str):
            return self._sewn_text(value)
        if isinstance(value, dict):
            return {self.sewn(key): self.sewn(each) for key, each in value.items()}
        return list(map(self.sewn, value)) if isinstance(value, list) else value

    def removed(self, text: str) -> str:
        return text.replace(self._seam, "")

    def tokens(self, rendered: str, encode: Callable[[str], list[int]]) -> list[int]:
        """`encode` is the tokenizer's, which takes any name that it meets for a control token."""
        first, *others = self._pieces(rendered)
        tokens = encode(first)
        for piece in others:  # `encode` might put a space before one that starts with text
            name = self._vocabulary.control_names.search(piece)
            text, rest = (piece[: name.start()], piece[name.start() :]) if name else (piece, "")
            tokens += self._vocabulary.tokenize(text.encode()) + (encode(rest) if rest else [])
        return tokens

    def _sewn_text(self, given: str) -> str:
        text = given.strip()  # as a template may
        sizes = range(1, min(len(text), self._longest) + 1)
        may_end_a_name = any(text[:size] in self._tails for size in sizes)
        may_start_one = text in self._middles or any(text[-size:] in self._heads for size in sizes)
        inside = self._name_ahead.sub(lambda first: first[0] + self._seam, text)
        sewn = self._seam * may_end_a_name + inside + self._seam * may_start_one
        return given if sewn == text else given.replace(text, sewn, 1)

    def _pieces(self, rendered: str) -> list[str]:
        """The text without seams, cut in each name that had one."""
        runs = rendered.split(self._seam)
        if len(runs) == 1:
            return runs
        text, seams = "".join(runs), list(accumulate(map(len, runs)))  # and the end, as a last one
        cuts = [
            name.end()
            for name in self._name_ahead.finditer(text)
            if seams[bisect_right(seams, name.start())] < name.end(1)
        ]
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
