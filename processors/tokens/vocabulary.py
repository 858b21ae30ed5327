"""A model's vocabulary: the bytes of each token, and ways to look tokens up by their bytes."""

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

_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Vocabulary:
    """The tokens of one model. Build it once with `from_tokenizer`, and share it among schemas."""

    def __init__(
        self, ll_tokenizer: LLTokenizer, controls: dict[int, str], hidden_controls: set[int]
    ) -> None:
        self.ll_tokenizer = ll_tokenizer
        self.size = ll_tokenizer.vocab_size
        self.mask_words = bitmask.word_count(self.size)
        self.end_tokens = tuple(ll_tokenizer.eos_tokens)
        # Control tokens, such as `<think>`, never appear in a document. This maps each to its name.
        self.controls = controls
        # These control tokens are left out of a reply's prose too.
        self.hidden_controls = hidden_controls
        # The bytes of each token. They are empty for control tokens and for padding.
        self.tokens = [
            b"" if ll_tokenizer.is_special_token(token) else ll_tokenizer.decode_bytes([token])
            for token in range(self.size)
        ]
        # Of tokens with the same bytes, `_by_text` has the first, and `_duplicates` the others.
        self._by_text = {text: token for token, text in reversed(list(enumerate(self.tokens)))}
        self._duplicates: dict[bytes, list[int]] = {}
        for token, text in enumerate(self.tokens):
            if self._by_text[text] != token:
                self._duplicates.setdefault(text, []).append(token)
        self._control_by_name = {name: token for token, name in controls.items()}
        self._sorted_by_text = sorted((text, token) for token, text in enumerate(self.tokens))
        self._max_token_bytes = max(map(len, self.tokens))
        self._cache: dict[tuple[Any, ...], Any] = {}

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, size: int | None = None, end_tokens: Iterable[int] | None = None
    ) -> Self:
        """Reads a tokenizer of transformers or vLLM. `size` is the width of the model's logits."""
        ends = [tokenizer.eos_token_id] if end_tokens is None else list(end_tokens)
        return cls(*tokenizers.convert(tokenizer, max(size or 0, len(tokenizer)), ends))

    @cached_property
    def control_names(self) -> re.Pattern[str]:
        """A pattern that matches the name of any control token, and prefers the longest."""
        return re.compile(_trie_pattern(sorted(set(self.controls.values()))) or "(?!)")

    def cached(self, build: Callable[..., T], *arguments: Any) -> T:
        """Returns `build(self, *arguments)`, which is computed once for this vocabulary."""
        if (build, arguments) not in self._cache:
            self._cache[build, arguments] = build(self, *arguments)
        result: T = self._cache[build, arguments]
        return result

    def encode(self, text: str) -> list[int]:
        """Tokenizes trusted text, such as a marker. A control token's name becomes that token."""
        tokens, done = [], 0
        for name in self.control_names.finditer(text):
            tokens += self.ll_tokenizer.tokenize_str(text[done : name.start()])
            tokens.append(self._control_by_name[name[0]])
            done = name.end()
        return tokens + self.ll_tokenizer.tokenize_str(text[done:])

    def tokenize_greedy(self, text: bytes) -> list[int]:
        """Tokenizes by always taking the longest token. `text` may start inside a character.

        Unlike with BPE, the tokens after the first are also the result for the text after it.
        """
        partial_bytes = len(text) - len(text.lstrip(_UTF8_CONTINUATION_BYTES))
        head = [self._by_text[text[i : i + 1]] for i in range(partial_bytes)]
        return head + self.ll_tokenizer.greedy_tokenize(text[partial_bytes:].decode())

    def tokenize(self, text: bytes) -> list[int]:
        """The canonical tokens of `text`, or the greedy ones if the tokenizer would alter it."""
        tokens = self.ll_tokenizer.tokenize_str(text.decode(errors="replace"))
        return tokens if self.join(tokens) == text else self.tokenize_greedy(text)

    def tokenize_shortest(self, text: bytes) -> list[int]:
        """The canonical or the greedy tokens of `text`, whichever are fewer."""
        return min(self.tokenize(text), self.tokenize_greedy(text), key=len)

    def join(self, tokens: Iterable[int]) -> bytes:
        """Concatenates the tokens' bytes. Control tokens add nothing."""
        return b"".join([self.tokens[token] for token in tokens])

    def text(self, token: int) -> bytes:
        """The token's bytes, or a control token's name."""
        return self.tokens[token] or self.controls.get(token, "").encode()

    def decode(self, tokens: Iterable[int]) -> str:
        """The tokens as text, with each control token written as its name."""
        return b"".join(map(self.text, tokens)).decode(errors="replace")

    def prefixes(self, text: bytes) -> list[int]:
        """The tokens that `text` starts with, shortest first."""
        heads = (text[:size] for size in range(1, min(len(text), self._max_token_bytes) + 1))
        return [self._by_text[head] for head in heads if head in self._by_text]

    def extensions(self, text: bytes) -> list[int]:
        """The tokens that start with `text`."""
        entries = self._sorted_by_text
        first, end = bisect_left(entries, (text,)), bisect_left(entries, (text + b"\xff",))
        return [token for _, token in entries[first:end]]

    def tokens_equal_to(self, text: bytes) -> list[int] | None:
        """The tokens whose bytes are exactly `text`. Returns None if no token starts with it."""
        if (token := self._by_text.get(text)) is not None:
            return [token, *self._duplicates.get(text, ())]
        entries = self._sorted_by_text
        first = bisect_left(entries, (text,))
        return [] if first < len(entries) and entries[first][0].startswith(text) else None

    def where(self, predicate: Callable[[bytes], Any]) -> Mask:
        """The mask of the tokens whose bytes satisfy `predicate`. It has no control tokens."""
        found = (token for token, text in enumerate(self.tokens) if text and predicate(text))
        return bitmask.from_tokens(found, self.size)


def _trie_pattern(sorted_names: list[str]) -> str:
    """A regex for any of the names. It is nested like a trie, because there may be thousands."""
    branches = [
        re.escape(first) + _trie_pattern([name[1:] for name in group])
        for first, group in groupby(sorted_names, lambda name: name[:1])
        if first
    ]
    if not branches:
        return ""
    pattern = f"(?:{'|'.join(branches)})"
    return pattern + "?" if "" in sorted_names else pattern
