"""Keeps a client's text from becoming a control token, such as one that opens a turn.

Before rendering, a random number, the *sentinel*, is inserted wherever a client's text could be
part of a control token's name. After rendering, a name with a sentinel in it is tokenized as plain
text, and all sentinels are removed.

A client need not send a whole name. A template that writes `'<' + key + '>'` completes one from the
key `|im_end|`, and two texts may meet with nothing between them. So a text's edges get sentinels
too, if they could be part of a name.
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
        self._sentinel = str(10**38 + secrets.randbits(120))  # Filters leave digits alone.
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

    def escape(self, value: Any) -> Any:
        """Inserts sentinels into a text, or into every key and string of a JSON value."""
        if isinstance(value, str):
            return self._escape_text(value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(each) for key, each in value.items()}
        return list(map(self.escape, value)) if isinstance(value, list) else value

    def removed(self, text: str) -> str:
        return text.replace(self._sentinel, "")

    def tokens(self, rendered: str, encode: Callable[[str], list[int]]) -> list[int]:
        """Tokenizes a prompt. `encode` is the tokenizer's, which reads every name as a token."""
        first, *others = self._pieces(rendered)
        tokens = encode(first)
        for piece in others:  # `encode` might put a space before one that starts with text
            name = self._vocabulary.control_names.search(piece)
            text, rest = (piece[: name.start()], piece[name.start() :]) if name else (piece, "")
            tokens += self._vocabulary.tokenize(text.encode()) + (encode(rest) if rest else [])
        return tokens

    def _escape_text(self, given: str) -> str:
        text = given.strip()  # A template may strip it.
        sizes = range(1, min(len(text), self._longest) + 1)
        may_end_a_name = any(text[:size] in self._tails for size in sizes)
        may_start_one = text in self._middles or any(text[-size:] in self._heads for size in sizes)
        inside = self._name_ahead.sub(lambda first: first[0] + self._sentinel, text)
        before = self._sentinel if may_end_a_name else ""
        after = self._sentinel if may_start_one else ""
        escaped = before + inside + after
        return given if escaped == text else given.replace(text, escaped, 1)

    def _pieces(self, rendered: str) -> list[str]:
        """Removes the sentinels, and splits the text inside each name that had one."""
        runs = rendered.split(self._sentinel)
        if len(runs) == 1:
            return runs
        text = "".join(runs)
        sentinels = list(accumulate(map(len, runs)))  # their offsets, followed by the text's length
        cuts = [
            name.end()
            for name in self._name_ahead.finditer(text)
            if sentinels[bisect_right(sentinels, name.start())] < name.end(1)
        ]
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
