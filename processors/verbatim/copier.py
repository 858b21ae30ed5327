"""Masks the tokens after which an `x-verbatim` string would not be in the request's texts."""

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
from processors.tokens.quotes import QUOTE, STRING_CONTENT, closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding, Rules
from processors.verbatim.openers import OpeningTokens, StringOpeners, StringStart, opening_key
from processors.verbatim.suffixes import IntArray, Occurrences
from processors.verbatim.token_trie import TokenTrie

FEW_OCCURRENCES = 300  # A piece with more is searched with NumPy, and its mask is cached.
MAX_CACHE_ENTRIES = 256  # for each of a request's caches

_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\.", re.DOTALL)

T = TypeVar("T")


class Copy(NamedTuple):
    """The state of an `x-verbatim` string in progress."""

    rules: frozenset[Rules]  # the rules of each node that the string may belong to
    occurrences: Occurrences
    listed: tuple[bytes, ...]  # the rest of each listed string that it may be instead of a piece
    may_escape: bool = False  # whether it may escape a non-ASCII character, as in `\u00e1`
    escape: bytes = b""  # an unfinished escape, which `occurrences` does not include yet


class Copier:
    """Narrows masks to one request's texts. Its caller keeps the `Copy` for each document."""

    def __init__(
        self,
        binding: Binding,
        parser: IncrementalParser,
        openers: StringOpeners,
        vocabulary: Vocabulary,
    ) -> None:
        self._suffixes, self._parser, self._vocabulary = binding.suffixes, parser, vocabulary
        self._trie, self._kinds = vocabulary.cached(TokenTrie), vocabulary.cached(TokenKinds)
        self._pool, self._openers = vocabulary.cached(MaskPool), openers
        self._piece_limits = {
            frozenset([rules]): piece_limits for rules, piece_limits in binding.piece_limits.items()
        }
        self._start_cache: dict[tuple[int, ...], Copy | None] = {}
        self._may_start_cache: dict[Copy, dict[StringStart, bool]] = {}
        self._search_cache: dict[Hashable, Mask] = {}
        self._escape_cache: dict[Hashable, list[bytes]] = {}
        self._base_cache: dict[Hashable, TokenMask] = {}
        # Fill the cache now, so that no step has to wait for it.
        for rules in binding.piece_limits:
            self._continuations(self._empty_copy({rules}, ()), may_close=True)

    def after(
        self, copy: Copy | None, old: ParseState, token: bytes, new: ParseState
    ) -> Copy | None:
        """The copy after `token`, which took the parser from `old` to `new`, if one is open."""
        if new.mode is not IN_STRING:
            return None
        if old.mode is IN_STRING and (
            QUOTE not in token or closing_quote(old.pending + token) is None
        ):
            return copy and self._extended(copy, token)
        *_, (opened, content) = self._openers.strings_opened(old, token, {})
        return (copy := self._start(opened)) and self._extended(copy, content)

    def narrowed(self, position: ParseState, copy: Copy | None, shared: TokenMask) -> TokenMask:
        """Like `apply`, for a mask from the table of states, which lets it cache more."""
        base = self._base(position, shared)
        if copy is None:
            return base
        bits = self._allowed(position, copy)
        bits &= self._pool.bits_of(base)
        return self._pool.intern(bits)

    def apply(self, position: ParseState, copy: Copy | None, mask: Mask) -> None:
        if copy:
            mask &= self._allowed(position, copy)
        bitmask.forbid(mask, self._bad_openers(self._openers.in_mask(position, mask)))

    def may_go_on(self, copy: Copy) -> bool:
        """Whether the string so far can still become a piece, or a listed string."""
        if copy.listed or (copy.escape and self._escape_completions(copy)):
            return True
        first, end, length = self._literal_occurrences(copy)
        return first < end and bool((self._piece_limits_of(copy)[first:end] >= length).any())

    def may_close(self, copy: Copy) -> bool:
        """Whether the string may end here."""
        first, end, length = copy.occurrences
        starts = self._suffixes.starts[first:end][self._piece_limits_of(copy)[first:end] >= length]
        is_boundary = np.frombuffer(self._suffixes.is_boundary, np.bool_)
        return b'"' in copy.listed or bool(is_boundary[starts + length].any())

    def _base(self, position: ParseState, shared: TokenMask) -> TokenMask:
        """`shared` without the tokens that `_bad_openers` finds."""

        def compute() -> TokenMask:
            forbidden = self._bad_openers(self._openers.in_shared_mask(position, shared))
            if not forbidden:
                return shared
            bits = self._pool.bits_of(shared)
            bitmask.forbid(bits, forbidden)
            return self._pool.intern(bits)

        return _cached(self._base_cache, opening_key(position, shared), compute)

    def _bad_openers(self, openers: OpeningTokens) -> list[int]:
        """The tokens that open a string and write content that starts no piece."""
        forbidden = []
        for opened, tokens_by_start in openers.items():
            if (empty := self._start(opened)) is None:
                continue
            verdicts = self._may_start_cache.setdefault(empty, {})
            for start, tokens in tokens_by_start.items():
                if start not in verdicts:
                    verdicts[start] = self._may_start(empty, start)
                if not verdicts[start]:
                    forbidden += tokens
        return forbidden

    def _may_start(self, empty: Copy, start: StringStart) -> bool:
        absent_bytes = start.content.translate(None, self._suffixes.alphabet)
        if absent_bytes and not empty.listed and b"\\" not in start.content:
            return False  # Most starts are rare punctuation, and need no search.
        check = self.may_close if start.is_whole else self.may_go_on
        return check(self._extended(empty, start.content))

    def _allowed(self, position: ParseState, copy: Copy) -> Mask:
        literal = copy
        if copy.escape:
            literal = copy._replace(occurrences=self._literal_occurrences(copy))
        allowed = self._continuations(literal, may_close=not position.in_escape)
        if position.frame.histories and not position.frame.is_object:
            bitmask.forbid(allowed, self._towards_repeats(position, copy))
        for rest in copy.listed:
            bitmask.allow(allowed, self._vocabulary.prefixes(rest))
            bitmask.allow(allowed, self._kinds.by_string_end.get(rest) or ())
        for rest in self._escape_completions(copy) if copy.escape else ():
            bitmask.allow(allowed, self._vocabulary.prefixes(rest))
        return allowed

    def _continuations(self, copy: Copy, may_close: bool) -> Mask:
        """The tokens that continue the texts as JSON spells them, or that end the piece."""
        trie, (first, end, _) = self._trie, copy.occurrences
        search = (
            self._suffixes,
            self._piece_limits_of(copy),
            copy.occurrences,
            may_close,
            copy.may_escape,
        )
        if end - first <= FEW_OCCURRENCES:
            return trie.mask_of(*trie.search_few(*search))
        key = copy.rules, copy.occurrences, may_close, copy.may_escape
        return _cached(self._search_cache, key, lambda: trie.search_many(*search)).copy()

    def _literal_occurrences(self, copy: Copy) -> Occurrences:
        """The occurrences whose own spelling has the unfinished escape, as a newline's does."""
        if not copy.escape:
            return copy.occurrences
        return self._suffixes.narrowed(copy.occurrences, copy.escape)

    def _escape_completions(self, copy: Copy) -> set[bytes]:
        """The ways to finish the escape as a non-ASCII character, in lower or upper case."""

        def compute() -> list[bytes]:
            characters = self._suffixes.next_non_ascii(
                copy.occurrences, self._piece_limits_of(copy)
            )
            return [json.dumps(each)[1:-1].encode() for each in characters]

        escapes = _cached(self._escape_cache, (copy.rules, copy.occurrences), compute)
        begun = copy.escape.lower()
        completions = {each[len(begun) :] for each in escapes if each.startswith(begun)}
        return completions | {each.upper().replace(b"U", b"u") for each in completions}

    def _towards_repeats(self, position: ParseState, copy: Copy) -> Iterator[int]:
        """In a unique array, the tokens after which the piece can only become an earlier item."""
        earlier, suffixes = position.earlier(), self._suffixes
        piece_limits = self._piece_limits_of(copy)
        so_far = position.text + position.pending
        for token in earlier.tokens_along(so_far, self._vocabulary.tokens_equal_to):
            text = self._vocabulary.tokens[token]
            first, end, length = suffixes.narrowed(copy.occurrences, text)
            fitting = first + np.flatnonzero(piece_limits[first:end] >= length)
            spans = ((suffixes.starts[i], suffixes.starts[i] + piece_limits[i]) for i in fitting)
            is_closed = not position.in_escape and closing_quote(text) is not None
            if not is_closed and all(b'"%b"' % suffixes.data[a:b] in earlier for a, b in spans):
                yield token

    def _start(self, opened: ParseState) -> Copy | None:
        """The copy at the start of a string, or None if the string need not be a piece.

        A union that also allows other strings leaves `x-verbatim` to the final check.
        """
        grammar, nodes = self._parser.grammar, tuple(slot.node for slot in opened.frame.slots)
        if nodes not in self._start_cache:
            rules, others = set(), []
            for index in nodes:
                node = grammar.verbatim.get(index)
                if node and node.rules:
                    rules.add(node.rules)
                scalars = node.others if node else grammar.graph.nodes[index].scalars
                others.append(scalars.derive(QUOTE))
            lists = [each for each in others if isinstance(each, Words)]
            listed = tuple(text.encode() for each in lists for text in each.texts)
            start = self._empty_copy(rules, listed)
            self._start_cache[nodes] = start if rules and len(lists) == len(others) else None
        copy = self._start_cache[nodes]
        # `_towards_repeats` needs each item of a unique array to have only one spelling.
        return copy._replace(may_escape=False) if copy and opened.frame.histories else copy

    def _empty_copy(self, rules: set[Rules], listed: tuple[bytes, ...]) -> Copy:
        """A copy with no text yet. With a pattern, the grammar allows no optional escapes."""
        may_escape = all(rule.pattern is STRING for each in rules for rule in each)
        return Copy(frozenset(rules), self._suffixes.everything, listed, may_escape)

    def _extended(self, copy: Copy, content: bytes) -> Copy:
        rules, occurrences, listed, may_escape, escape = copy
        if listed:
            listed = tuple(rest[len(content) :] for rest in listed if rest.startswith(content))
        if may_escape and (escape or b"\\" in content):
            content = escape + content
            whole = STRING_CONTENT.match(content)
            assert whole
            content, escape = _ESCAPE.sub(_unescaped, whole[0]), content[whole.end() :]
        occurrences = self._suffixes.narrowed(occurrences, content)
        return Copy(rules, occurrences, listed, may_escape, escape)

    def _piece_limits_of(self, copy: Copy) -> IntArray:
        if copy.rules not in self._piece_limits:
            each = [self._piece_limits[frozenset([rules])] for rules in copy.rules]
            self._piece_limits[copy.rules] = np.max(each, axis=0)
        return self._piece_limits[copy.rules]


def _cached(cache: dict[Hashable, T], key: Hashable, compute: Callable[[], T]) -> T:
    if (value := cache.get(key)) is None:
        if len(cache) >= MAX_CACHE_ENTRIES:
            cache.clear()
        value = cache[key] = compute()
    return value


def _unescaped(escape: re.Match[bytes]) -> bytes:
    """Decodes the escape of a non-ASCII character, since `SuffixArray` holds those as UTF-8."""
    try:
        character: str = json.loads(b'"%b"' % escape[0])
        return escape[0] if character.isascii() else character.encode()
    except ValueError:  # A token that is only being tried may have any bytes after a backslash.
        return escape[0]
