"""Masks the tokens that lead only to spellings which the tokenizer never makes.

A model that writes `n` means anything but `negative`, which it knows as one token. If the masks let
that through and then forbid what the model meant by it, the model is in text that it has never
seen, and goes astray. So too with a lone blank, which means that a number is coming.

Only a fragment of one or two letters is masked. A longer start, such as `charge` for
`charged_twice`, says which word the model means, and masking it would hand the choice to another.

A lone `{` or `[` means a line break. The tokenizer does make one before `"":` or `"**`, which is
the junk that a model then falls into. So it is masked as well, but only where a model is writing.

A token is masked only in favour of longer ones that start with it, so every text stays reachable.
One that ends a value is never masked, as that would make the value run on.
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

HEAD = 32  # characters of a word, which settle its first token
MAX_FRAGMENT = 2  # letters
MAX_HEADS = 2000  # with more, tokenizing them would hold up the batch, and nothing is masked
MAX_REMEMBERED = 4096  # places

_IN_A_WORD = re.compile(rb"(?<=[a-zA-Z\x80-\xff])(?=[a-z\x80-\xff])")
_LITERALS = (b"true", b"false", b"null")
_SCALAR_STARTS = (b'"', b"-", *(b"%d" % digit for digit in range(10)), *_LITERALS)


class _Verdict(NamedTuple):
    usual: list[int]
    words: NDArray[np.intp]  # of a mask, that hold an unusual token
    kept: Mask  # their other bits


class CanonicalTokenizationMask:
    def __init__(
        self, walker: IncrementalParser, vocabulary: Vocabulary, lone_brackets: bool
    ) -> None:
        self._walker, self._vocabulary, self._graph = walker, vocabulary, walker.grammar.graph
        has_gaps = walker.grammar.whitespace == "flexible"  # then anything may follow a bracket
        self._openers = [] if has_gaps else [b" "] if lone_brackets else vocabulary.table(_openers)
        self._verdicts: dict[Hashable, _Verdict | None] = {}

    def applies_at(self, position: ParseState) -> bool:
        return self._verdict_at(position) is not None

    def apply(self, position: ParseState, mask: Mask) -> None:
        if verdict := self._verdict_at(position):
            for token in verdict.usual:
                if bitmask.has(mask, token):  # or the syntax insists on a spelling of its own
                    mask[verdict.words] &= verdict.kept
                    return

    def _verdict_at(self, position: ParseState) -> _Verdict | None:
        frame, mode, text, rests, pending, _ = position
        place: Hashable
        if mode is IN_STRING or mode is IN_ATOM or mode is IN_RAW_TEXT:
            place = rests, mode
            if pending or not _are_words(rests):
                return None
        elif mode is IN_KEY:
            place = frame.readings, text
            if pending or not _are_words(rests):
                return None
        elif mode is AFTER_VALUE:
            return None
        else:
            place = mode, frame.is_object, *[slot.node for slot in frame.slots]
        if place not in self._verdicts:
            if len(self._verdicts) >= MAX_REMEMBERED:
                self._verdicts.clear()
            self._verdicts[place] = self._verdict(position)
        return self._verdicts.get(place)

    def _verdict(self, position: ParseState) -> _Verdict | None:
        if position.in_string or position.mode is IN_ATOM or position.mode is IN_RAW_TEXT:
            usual, unusual = self._along(self._words(position))
        else:
            usual, unusual = self._before_a_value(position)
        spelled = self._vocabulary.spelled
        tokens = [token for text in unusual for token in spelled(text) or ()]
        if not tokens:
            return None
        mask = bitmask.of_tokens(tokens, self._vocabulary.size)
        words = mask.nonzero()[0]
        return _Verdict([t for text in usual for t in spelled(text) or ()], words, ~mask[words])

    def _words(self, position: ParseState) -> set[bytes]:
        """The ways to finish the key or scalar, up to its closing quote."""
        texts = [text for rest in position.rests if isinstance(rest, Words) for text in rest.texts]
        if position.mode is IN_KEY:
            start, listed = position.text, self._walker.automata.listed_edges
            edges = (edge for each in position.frame.readings for edge in listed(each, start))
            texts += [edge.name[len(start) :].decode() for edge in edges if edge.name]
        heads = {(text[:-1] if position.in_string else text)[:HEAD].encode() for text in texts}
        return heads - {b""} if len(heads) <= MAX_HEADS else set()

    def _along(self, words: Iterable[bytes]) -> tuple[set[bytes], set[bytes]]:
        """Each word's usual first token, and the starts of those that are usual for no word.

        Only a start that splits letters counts: punctuation may merge with what is around it.
        """
        usual = set(map(self._first_token, words))
        starts = {
            text[: split.start()]
            for text in usual
            for split in _IN_A_WORD.finditer(text)
            if is_fragment(text[: split.start()], text)
        }
        return usual, starts - usual

    def _before_a_value(self, position: ParseState) -> tuple[set[bytes], set[bytes]]:
        usual, unusual = self._along(blank + each for each in _LITERALS for blank in (b"", b" "))
        for opener in self._openers:
            if after := self._walker.walk(position, opener):
                firsts = {self._first_token(opener + each) for each in self._followers(after)}
                if all(len(first) > len(opener) for first in firsts):
                    usual |= firsts
                    unusual.add(opener)
        return usual - unusual, unusual

    def _followers(self, position: ParseState) -> Iterable[bytes]:
        """How the text can go on after a blank or an opening bracket."""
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
    """Whether so little of the word is there that a model may have meant any other by it."""
    letters, whole = (len(each.lstrip(b' _-"').decode(errors="ignore")) for each in (start, word))
    return letters <= MAX_FRAGMENT and 2 * letters < whole


def _are_words(rests: tuple[RegexTerm, ...]) -> bool:
    for rest in rests:  # noqa: SIM110 - this runs for every token, and `all` takes thrice as long
        if not isinstance(rest, Words):
            return False
    return True


def _openers(vocabulary: Vocabulary) -> list[bytes]:
    return sorted(filter(re.compile(rb" | ?[\[{]+").fullmatch, set(vocabulary.tokens)))
