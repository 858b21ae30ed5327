"""A tokenizer as the matchers see it: the bytes of each token, and indexes over them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import groupby
from typing import Any, Self, TypeVar

from llguidance import LLTokenizer

from processors.tokens import bitmask, tokenizers
from processors.tokens.bitmask import Mask

T = TypeVar("T")


def _any_of(names: list[str]) -> str:
    """A pattern for sorted names, in the form of a tree: there may be thousands of them."""
    branches = [
        re.escape(first) + _any_of([name[1:] for name in alike])
        for first, alike in groupby(names, lambda name: name[:1])
        if first
    ]
    return f"(?:{'|'.join(branches)}){'?' * ('' in names)}" if branches else ""


class Vocabulary:
    def __init__(self, native: LLTokenizer, controls: dict[int, str], silent: set[int]) -> None:
        self.native = native
        self.size = native.vocab_size
        self.words = -(-self.size // 32)
        self.end_tokens = tuple(native.eos_tokens)
        self.controls = controls  # the names of the tokens that never appear in a document
        self.silent = silent  # those of them that are not shown in prose either
        self.tokens = [  # empty for control tokens and for padding
            b"" if native.is_special_token(token) else native.decode_bytes([token])
            for token in range(self.size)
        ]
        self._by_text = {text: token for token, text in reversed(list(enumerate(self.tokens)))}
        self._twins: dict[bytes, list[int]] = {}  # the later tokens of a text that has several
        for token, text in enumerate(self.tokens):
            if self._by_text[text] != token:
                self._twins.setdefault(text, []).append(token)
        self._by_name = {name: token for token, name in controls.items()}
        self._ordered = sorted((text, token) for token, text in enumerate(self.tokens))
        self._longest = max(map(len, self.tokens))
        self._tables: dict[tuple[Any, ...], Any] = {}

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, size: int | None = None, end_tokens: Iterable[int] | None = None
    ) -> Self:
        """From one of transformers' or vLLM's. `size` is the width of the model's logits."""
        ends = [tokenizer.eos_token_id] if end_tokens is None else list(end_tokens)
        return cls(*tokenizers.read(tokenizer, max(size or 0, len(tokenizer)), ends))

    @cached_property
    def control_names(self) -> re.Pattern[str]:
        """Matches the longest name of a control token."""
        return re.compile(_any_of(sorted(set(self.controls.values()))) or "(?!)")

    def table(self, build: Callable[..., T], *arguments: Any) -> T:
        """`build(self, *arguments)`, computed once."""
        if (build, arguments) not in self._tables:
            self._tables[build, arguments] = build(self, *arguments)
        table: T = self._tables[build, arguments]
        return table

    def encode(self, text: str) -> list[int]:
        """The canonical tokens of one of our own markers, in which control tokens count."""
        tokens, done = [], 0
        for name in self.control_names.finditer(text):
            tokens += [*self.native.tokenize_str(text[done : name.start()]), self._by_name[name[0]]]
            done = name.end()
        return tokens + self.native.tokenize_str(text[done:])

    def spell(self, text: bytes) -> list[int]:
        """Longest match first. Unlike BPE, the rest of a spelling is the spelling of the rest."""
        lead = len(text) - len(text.lstrip(bytes(range(0x80, 0xC0))))  # the end of a character
        head = [self._by_text[text[i : i + 1]] for i in range(lead)]
        return head + self.native.greedy_tokenize(text[lead:].decode())

    def tokenize(self, text: bytes) -> list[int]:
        """The tokens that the model is used to. If the tokenizer would alter the text, `spell`."""
        tokens = self.native.tokenize_str(text.decode(errors="replace"))
        return tokens if self.join(tokens) == text else self.spell(text)

    def tokenize_briefly(self, text: bytes) -> list[int]:
        return min(self.tokenize(text), self.spell(text), key=len)

    def join(self, tokens: Iterable[int]) -> bytes:
        return b"".join([self.tokens[token] for token in tokens])

    def text(self, token: int) -> bytes:
        """The token's bytes, or a control token's name."""
        return self.tokens[token] or self.controls.get(token, "").encode()

    def shown(self, tokens: Iterable[int]) -> str:
        """With the names of control tokens."""
        return b"".join(map(self.text, tokens)).decode(errors="replace")

    def prefixes(self, text: bytes) -> list[int]:
        """The tokens that `text` starts with."""
        heads = (text[:size] for size in range(1, min(len(text), self._longest) + 1))
        return [self._by_text[head] for head in heads if head in self._by_text]

    def extensions(self, text: bytes) -> list[int]:
        """The tokens that start with `text`."""
        ordered = self._ordered
        first, end = bisect_left(ordered, (text,)), bisect_left(ordered, (text + b"\xff",))
        return [token for _, token in ordered[first:end]]

    def spelled(self, text: bytes) -> list[int] | None:
        """The tokens that are exactly `text`. None if no token even starts with it."""
        if (token := self._by_text.get(text)) is not None:
            return [token, *self._twins.get(text, ())]
        ordered = self._ordered
        first = bisect_left(ordered, (text,))
        return [] if first < len(ordered) and ordered[first][0].startswith(text) else None

    def where(self, test: Callable[[bytes], Any]) -> Mask:
        found = (token for token, text in enumerate(self.tokens) if text and test(text))
        return bitmask.of_tokens(found, self.size)
