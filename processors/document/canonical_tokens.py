"""Masks the tokens that lead only to token sequences which the tokenizer never produces.

If `negative` is one token, a model that writes the token `n` means some other word. If the masks
allow `n` and then force `egative`, the model is in a sequence that it has never seen, and goes
astray. The same holds for a lone space, which to a model means that a number is coming.

Only a fragment of one or two letters is masked. A longer prefix, such as `charge` for
`charged_twice`, shows which word the model means, and masking it would make another word win.

To a model, a lone `{` or `[` means that a line break follows. The tokenizer does produce one before
`"":` or `"**`, and a model that cannot break the line falls into such junk. So a lone bracket is
masked too, unless `lone_brackets` is set.

A token is masked only if longer ones that start with it are allowed, so every text stays reachable.
A token that ends a value is never masked, because that would make the value run on.
"""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import (
    AFTER_VALUE,
    IN_ATOM,
    IN_KEY,
    IN_RAW_TEXT,
    IN_STRING,
    OPENED,
    ParseState,
)
from processors.regex.terms import NOTHING, RegexTerm, Words
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

HEAD_CHARS = 32  # This much of a word determines its first token.
MAX_FRAGMENT_LETTERS = 2
MAX_HEADS = 2000  # With more words nothing is masked, since tokenizing them would delay the step.
MAX_CACHED_BANS = 4096

_INSIDE_WORD = re.compile(rb"(?<=[a-zA-Z\x80-\xff])(?=[a-z\x80-\xff])")
_LITERALS = (b"true", b"false", b"null")
_SCALAR_STARTS = (b'"', b"-", *(b"%d" % digit for digit in range(10)), *_LITERALS)


class _Ban(NamedTuple):
    """The tokens to remove from a mask, provided that it allows one of the `canonical` tokens."""

    canonical: list[int]
    word_indices: NDArray[np.intp]  # the words of a mask that hold a banned token
    kept_bits: Mask  # the other bits of those words


class CanonicalTokenizationMask:
    def __init__(
        self, parser: IncrementalParser, vocabulary: Vocabulary, lone_brackets: bool
    ) -> None:
        self._parser, self._vocabulary, self._graph = parser, vocabulary, parser.grammar.graph
        self._openers: list[bytes]  # the spaces and brackets that may be banned as lone tokens
        if parser.grammar.whitespace == "flexible":
            self._openers = []  # A line break may follow a bracket.
        elif lone_brackets:
            self._openers = [b" "]
        else:
            self._openers = vocabulary.cached(_openers)
        self._bans: dict[Hashable, _Ban | None] = {}

    def applies_at(self, position: ParseState) -> bool:
        return self._cached_ban(position) is not None

    def apply(self, position: ParseState, mask: Mask) -> None:
        if ban := self._cached_ban(position):
            for token in ban.canonical:
                # If the mask allows none, the syntax requires a non-canonical token, so none is
                # banned.
                if bitmask.has(mask, token):
                    mask[ban.word_indices] &= ban.kept_bits
                    return

    def _cached_ban(self, position: ParseState) -> _Ban | None:
        frame, mode, text, derivatives, pending, _ = position
        key: Hashable
        if mode is IN_STRING or mode is IN_ATOM or mode is IN_RAW_TEXT:
            key = derivatives, mode
            if pending or not _are_words(derivatives):
                return None
        elif mode is IN_KEY:
            key = frame.alternatives, text
            if pending or not _are_words(derivatives):
                return None
        elif mode is AFTER_VALUE:
            return None
        else:
            key = mode, frame.is_object, *[slot.node for slot in frame.slots]
        if key not in self._bans:
            if len(self._bans) >= MAX_CACHED_BANS:
                self._bans.clear()
            self._bans[key] = self._compute_ban(position)
        return self._bans.get(key)

    def _compute_ban(self, position: ParseState) -> _Ban | None:
        if position.in_string or position.mode is IN_ATOM or position.mode is IN_RAW_TEXT:
            canonical, banned = self._split_first_tokens(self._word_heads(position))
        else:
            canonical, banned = self._before_a_value(position)
        look_up = self._vocabulary.tokens_equal_to
        tokens = [token for text in banned for token in look_up(text) or ()]
        if not tokens:
            return None
        mask = bitmask.from_tokens(tokens, self._vocabulary.size)
        words = mask.nonzero()[0]
        canonical_tokens = [token for text in canonical for token in look_up(text) or ()]
        return _Ban(canonical_tokens, words, ~mask[words])

    def _word_heads(self, position: ParseState) -> set[bytes]:
        """The first characters of each way to finish the key or scalar, without its quote."""
        texts = [
            text for each in position.derivatives if isinstance(each, Words) for text in each.texts
        ]
        if position.mode is IN_KEY:
            start, listed = position.text, self._parser.automata.listed_edges
            edges = (edge for each in position.frame.alternatives for edge in listed(each, start))
            texts += [edge.name[len(start) :].decode() for edge in edges if edge.name]
        heads = {
            (text[:-1] if position.in_string else text)[:HEAD_CHARS].encode() for text in texts
        }
        return heads - {b""} if len(heads) <= MAX_HEADS else set()

    def _split_first_tokens(self, words: Iterable[bytes]) -> tuple[set[bytes], set[bytes]]:
        """The words' canonical first tokens, and their fragments that are no word's first token.

        A fragment must end between two letters, because punctuation may merge with its neighbours.
        """
        canonical = set(map(self._first_token, words))
        starts = {
            text[: split.start()]
            for text in canonical
            for split in _INSIDE_WORD.finditer(text)
            if is_fragment(text[: split.start()], text)
        }
        return canonical, starts - canonical

    def _before_a_value(self, position: ParseState) -> tuple[set[bytes], set[bytes]]:
        """The texts of the canonical tokens, and of the banned ones, where a value may start."""
        canonical, banned = self._split_first_tokens(
            blank + each for each in _LITERALS for blank in (b"", b" ")
        )
        for opener in self._openers:
            if after := self._parser.parse(position, opener):
                firsts = {self._first_token(opener + each) for each in self._continuations(after)}
                if all(len(first) > len(opener) for first in firsts):
                    canonical |= firsts
                    banned.add(opener)
        return canonical - banned, banned

    def _continuations(self, position: ParseState) -> Iterable[bytes]:
        """The ways in which the text can go on after a space or an opening bracket."""
        frame = position.frame
        if position.mode is OPENED:
            yield b"}" if frame.is_object else b"]"
        if frame.is_object:
            yield b'"'
        for slot in frame.slots:
            scalars, containers = self._graph.nodes[slot.node]
            yield from (each for each in _SCALAR_STARTS if scalars.derive(each[0]) is not NOTHING)
            for start in containers:
                yield from (b'{"', b"{}") if self._graph.states[start].is_object else (b"[",)

    def _first_token(self, text: bytes) -> bytes:
        return self._vocabulary.tokens[self._vocabulary.tokenize(text)[0]]


def is_fragment(start: bytes, word: bytes) -> bool:
    """Whether `start` is so little of `word` that a model may have meant another word by it."""
    letters, whole = (len(each.lstrip(b' _-"').decode(errors="ignore")) for each in (start, word))
    return letters <= MAX_FRAGMENT_LETTERS and 2 * letters < whole


def _are_words(derivatives: tuple[RegexTerm, ...]) -> bool:
    for each in derivatives:  # noqa: SIM110 - `all` is 3x slower, on a hot path
        if not isinstance(each, Words):
            return False
    return True


def _openers(vocabulary: Vocabulary) -> list[bytes]:
    return sorted(filter(re.compile(rb" | ?[\[{]+").fullmatch, set(vocabulary.tokens)))
