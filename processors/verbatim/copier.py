"""Masks the tokens that would take an `x-verbatim` string off the request's text."""

import json
import re
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import IN_STRING, ParseState
from processors.masking.token_mask import MaskPool, TokenMask
from processors.regex.terms import Words
from processors.schema.scalars.strings import STRING
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.quotes import CONTENT, QUOTE, closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding, Rules
from processors.verbatim.suffixes import Matches, Numbers
from processors.verbatim.token_trie import TokenTrie

FEW_OCCURRENCES = 300  # a piece with more is searched with NumPy, and its mask is remembered
MAX_REMEMBERED = 256  # entries in each of a request's caches

_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\.", re.DOTALL)

T = TypeVar("T")


class Copy(NamedTuple):
    """A string in progress."""

    rules: frozenset[Rules]  # of the nodes that it may belong to
    matches: Matches
    words: tuple[bytes, ...]  # the rest of each listed string that it may be instead
    may_escape: bool = False  # whether it may write a character beyond ASCII as `\u00e1`
    escape: bytes = b""  # an unfinished one, which `matches` does not include yet


class Copier:
    def __init__(self, binding: Binding, walker: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._suffixes, self._walker, self._vocabulary = binding.suffixes, walker, vocabulary
        self._trie, self._kinds = vocabulary.table(TokenTrie), vocabulary.table(TokenKinds)
        self._pool = vocabulary.table(MaskPool)
        self._rooms = {frozenset([rules]): rooms for rules, rooms in binding.rooms.items()}
        self._starts: dict[tuple[int, ...], Copy | None] = {}
        self._first_verdicts: dict[tuple[Copy, bytes], bool] = {}
        self._searches: dict[Hashable, Mask] = {}
        self._escapes: dict[Hashable, list[bytes]] = {}
        self._bases: dict[Hashable, tuple[TokenMask, Mask]] = {}
        self._after_one_quote, self._after_two_quotes = vocabulary.table(_with_content)
        for rules in binding.rooms:  # now, and not while a batch waits
            self._continuations(self._empty_copy({rules}, ()), may_close=True)

    def after(
        self, copy: Copy | None, old: ParseState, token: bytes, new: ParseState
    ) -> Copy | None:
        if new.mode is not IN_STRING:
            return None
        if old.mode is IN_STRING and (
            QUOTE not in token or closing_quote(old.pending + token) is None
        ):
            return copy and self._extended(copy, token)
        *_, (opened, content) = self._strings_opened(old, token, {})
        return (copy := self._start(opened)) and self._extended(copy, content)

    def narrowed(self, position: ParseState, copy: Copy | None, shared: TokenMask) -> TokenMask:
        """Like `apply`, for a mask of the grammar's table. It remembers more."""
        base, base_bits = self._base(position, shared)
        if copy is None:
            return base
        bits = self._allowed(position, copy)
        bits &= base_bits
        return self._pool.intern(bits)

    def apply(self, position: ParseState, copy: Copy | None, mask: Mask) -> None:
        if copy:
            mask &= self._allowed(position, copy)
        self._forbid_bad_starts(position, mask)

    def may_go_on(self, copy: Copy) -> bool:
        if copy.words or (copy.escape and self._rests_of_escape(copy)):
            return True
        first, end, length = self._literal_matches(copy)
        return bool((self._rooms_of(copy)[first:end] >= length).any())

    def may_close(self, copy: Copy) -> bool:
        first, end, length = copy.matches
        starts = self._suffixes.starts[first:end][self._rooms_of(copy)[first:end] >= length]
        is_boundary = np.frombuffer(self._suffixes.is_boundary, np.bool_)
        return b'"' in copy.words or bool(is_boundary[starts + length].any())

    def _base(self, position: ParseState, shared: TokenMask) -> tuple[TokenMask, Mask]:
        """`shared` without the tokens that start a string badly, and the bits of that mask."""

        def compute() -> tuple[TokenMask, Mask]:
            bits = self._pool.bits_of(shared)
            self._forbid_bad_starts(position, bits)
            return self._pool.intern(bits), bits

        # With one slot, what may follow a string does not depend on its content.
        frame = position.frame
        is_plain = position.mode is IN_STRING and len(frame.slots) == 1 and not frame.histories
        place = frame if is_plain and not position.pending else position
        return _remembered(self._bases, (shared, place), compute)

    def _forbid_bad_starts(self, position: ParseState, mask: Mask) -> None:
        """A token may open a string and write the start of its content too."""
        openers = self._after_two_quotes if position.in_string else self._after_one_quote
        if position.in_escape:
            openers = self._after_one_quote
        walked: dict[bytes, ParseState | None] = {}
        for token in bitmask.tokens_in(mask & openers):
            strings = self._strings_opened(position, self._vocabulary.tokens[token], walked)
            if not all(self._may_start(opened, content) for opened, content in strings):
                bitmask.forbid(mask, [token])

    def _allowed(self, position: ParseState, copy: Copy) -> Mask:
        literal = copy
        if copy.escape:
            literal = copy._replace(matches=self._literal_matches(copy))
        allowed = self._continuations(literal, may_close=not position.in_escape)
        if position.frame.histories and not position.frame.is_object:
            bitmask.forbid(allowed, self._towards_repeats(position, copy))
        for rest in copy.words:
            bitmask.allow(allowed, self._vocabulary.prefixes(rest))
            bitmask.allow(allowed, self._kinds.finishing.get(rest) or ())
        for rest in self._rests_of_escape(copy) if copy.escape else ():
            bitmask.allow(allowed, self._vocabulary.prefixes(rest))
        return allowed

    def _continuations(self, copy: Copy, may_close: bool) -> Mask:
        """The tokens that go on with the text as JSON spells it, or that end the piece."""
        trie, (first, end, _) = self._trie, copy.matches
        search = self._suffixes, self._rooms_of(copy), copy.matches, may_close, copy.may_escape
        if end - first <= FEW_OCCURRENCES:
            return trie.mask_of(*trie.search_few(*search))
        key = copy.rules, *search[2:]
        return _remembered(self._searches, key, lambda: trie.search_many(*search)).copy()

    def _literal_matches(self, copy: Copy) -> Matches:
        """The occurrences that go on with the unfinished escape as it is, as with `\\n`."""
        return self._suffixes.narrowed(copy.matches, copy.escape) if copy.escape else copy.matches

    def _rests_of_escape(self, copy: Copy) -> set[bytes]:
        """The ways to finish the escape with a character beyond ASCII, in either case of digits."""

        def compute() -> list[bytes]:
            characters = self._suffixes.next_non_ascii(copy.matches, self._rooms_of(copy))
            return [json.dumps(each)[1:-1].encode() for each in characters]

        escapes = _remembered(self._escapes, (copy.rules, copy.matches), compute)
        begun = copy.escape.lower()
        rests = {each[len(begun) :] for each in escapes if each.startswith(begun)}
        return rests | {each.upper().replace(b"U", b"u") for each in rests}

    def _towards_repeats(self, position: ParseState, copy: Copy) -> Iterator[int]:
        """In a unique array, a piece must be able to grow into one that is not there yet."""
        earlier, suffixes, rooms = position.earlier(), self._suffixes, self._rooms_of(copy)
        for token in earlier.tokens_along(
            position.text + position.pending, self._vocabulary.spelled
        ):
            text = self._vocabulary.tokens[token]
            first, end, length = suffixes.narrowed(copy.matches, text)
            fitting = first + np.flatnonzero(rooms[first:end] >= length)
            spans = ((suffixes.starts[i], suffixes.starts[i] + rooms[i]) for i in fitting)
            is_closed = not position.in_escape and closing_quote(text) is not None
            if not is_closed and all(b'"%b"' % suffixes.data[a:b] in earlier for a, b in spans):
                yield token

    def _strings_opened(
        self, position: ParseState, token: bytes, walked: dict[bytes, ParseState | None]
    ) -> Iterator[tuple[ParseState, bytes]]:
        """The start of each string value that the token opens, and the token's bytes from there."""
        for end in (index + 1 for index, byte in enumerate(token) if byte == QUOTE):
            if token[:end] not in walked:
                before = self._walker.walk(position, token[: end - 1])
                after = before and not before.in_string and self._walker.walk(before, b'"')
                walked[token[:end]] = after if after and after.mode is IN_STRING else None
            if opened := walked[token[:end]]:
                yield opened, token[end:]

    def _may_start(self, opened: ParseState, content: bytes) -> bool:
        if not content or (start := self._start(opened)) is None:
            return True
        if (start, content) not in self._first_verdicts:
            end = closing_quote(content)
            copy = self._extended(start, content[:end])
            may = self.may_go_on if end is None else self.may_close
            self._first_verdicts[start, content] = may(copy)
        return self._first_verdicts[start, content]

    def _start(self, opened: ParseState) -> Copy | None:
        """None if the string need not be a piece: a union may leave that to the final check."""
        grammar, nodes = self._walker.grammar, tuple(slot.node for slot in opened.frame.slots)
        if nodes not in self._starts:
            rules, others = set(), []
            for index in nodes:
                node = grammar.verbatim.get(index)
                rules |= {node.rules} if node and node.rules else set()
                scalars = node.others if node else grammar.graph.nodes[index].scalars
                others.append(scalars.derive(QUOTE))
            lists = [each for each in others if isinstance(each, Words)]
            words = tuple(text.encode() for each in lists for text in each.texts)
            start = self._empty_copy(rules, words)
            self._starts[nodes] = start if rules and len(lists) == len(others) else None
        copy = self._starts[nodes]
        # `_towards_repeats` compares the items of a unique array in one spelling.
        return copy._replace(may_escape=False) if copy and opened.frame.histories else copy

    def _empty_copy(self, rules: set[Rules], words: tuple[bytes, ...]) -> Copy:
        """The grammar allows a string with a pattern only one spelling, and so no escapes."""
        may_escape = all(rule.pattern is STRING for each in rules for rule in each)
        return Copy(frozenset(rules), self._suffixes.everything, words, may_escape)

    def _extended(self, copy: Copy, content: bytes) -> Copy:
        rules, matches, words, may_escape, escape = copy
        if words:
            words = tuple(rest[len(content) :] for rest in words if rest.startswith(content))
        if may_escape and (escape or b"\\" in content):
            content = escape + content
            whole = CONTENT.match(content)
            assert whole
            content, escape = _ESCAPE.sub(_unescaped, whole[0]), content[whole.end() :]
        return Copy(rules, self._suffixes.narrowed(matches, content), words, may_escape, escape)

    def _rooms_of(self, copy: Copy) -> Numbers:
        if copy.rules not in self._rooms:
            each = [self._rooms[frozenset([rules])] for rules in copy.rules]
            self._rooms[copy.rules] = np.max(each, axis=0)
        return self._rooms[copy.rules]


def _remembered(cache: dict[Hashable, T], key: Hashable, compute: Callable[[], T]) -> T:
    if (value := cache.get(key)) is None:
        if len(cache) >= MAX_REMEMBERED:
            cache.clear()
        value = cache[key] = compute()
    return value


def _unescaped(escape: re.Match[bytes]) -> bytes:
    """The character itself if it is beyond ASCII, for that is how `Suffixes` spells it."""
    try:
        character: str = json.loads(b'"%b"' % escape[0])
        return escape[0] if character.isascii() else character.encode()
    except ValueError:  # a token that is being tried may hold any bytes after a backslash
        return escape[0]


def _with_content(vocabulary: Vocabulary) -> tuple[Mask, Mask]:
    """The tokens that go on after a quote, and after a second one."""
    one, two = (re.compile(pattern, re.DOTALL) for pattern in (rb'".', rb'".*".'))
    return vocabulary.where(one.search), vocabulary.where(two.search)
