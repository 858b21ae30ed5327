"""Groups tokens that leave the same ending to write, so that only one of each group is tried.

Inside a string or a number, a token matters only by the derivatives that it leaves. Where keys or
items must differ, its text matters too, if that leads towards one that is already there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import stays_infinite
from processors.document.parse_state import IN_ATOM, IN_RAW_TEXT, ParseState
from processors.document.spelling import code_points_from
from processors.document.text_sets import SeenValues
from processors.regex.terms import NOTHING
from processors.tokens.quotes import closing_quote


class TokenGroup(NamedTuple):
    tokens: list[int]
    must_differ: bool  # Their text is part of a key or an item that a later one must not repeat.


class TokenGrouper:
    def __init__(self, parser: IncrementalParser, position: ParseState) -> None:
        self._parser, self._position = parser, position
        self._string_starts: dict[bytes, tuple[ParseState, SeenValues] | None] = {}
        self._known = parser.known_strings(position)

    def groups(self, tokens: Iterable[int], texts: list[bytes]) -> list[TokenGroup]:
        """Groups `tokens`, and lists the groups in the order of their first tokens."""
        groups: dict[Hashable, TokenGroup] = {}
        for token in tokens:
            shared_key, must_differ = self._group_key(texts[token])
            if (key := shared_key or token) not in groups:
                groups[key] = TokenGroup([], must_differ)
            groups[key].tokens.append(token)
        return list(groups.values())

    def _group_key(self, data: bytes) -> tuple[Hashable | None, bool]:
        """The key of the token's group, or None if it is like no other, and `must_differ`.

        The token is split in three: the text that opens a string, the content, and the text from
        the closing quote on. Tokens of one group differ only in their content.
        """
        position, known = self._position, self._known
        opener = after_content = b""
        if not position.in_string and position.mode is not IN_RAW_TEXT:
            opener, quote, content = data.partition(b'"')
            if content and (entered := self._string_start(opener + quote)):
                (position, known), data, opener = entered, content, opener + quote
            elif position.mode is not IN_ATOM or not data.isdigit() or position.frame.histories:
                return None, False
            else:
                opener = b""
        if position.in_string and (end := closing_quote(position.pending + data)) is not None:
            end -= len(position.pending)
            data, after_content = data[:end], data[end:]
        after = self._parser.parse(position, data)
        if after is None:
            return None, False
        must_differ = bool(after.text)
        if must_differ:
            start = after.text if after.in_escape else after.text + after.pending
            may_be_needed = after.frame.has_coupled_slots and (
                after_content or not _all_stay_infinite(position)
            )
            if may_be_needed or after_content.count(b'"') > 2 or known.count(start):
                return None, True
        return (opener, *_continuation_key(after), after_content), must_differ

    def _string_start(self, opener: bytes) -> tuple[ParseState, SeenValues] | None:
        """The position at the start of the string that `opener` opens, and its known strings."""
        if opener not in self._string_starts:
            position = self._parser.parse(self._position, opener)
            start = position and (position, self._parser.known_strings(position))
            self._string_starts[opener] = start
        return self._string_starts[opener]


def _all_stay_infinite(position: ParseState) -> bool:
    return all(each is NOTHING or stays_infinite(each) for each in position.derivatives)


def _continuation_key(position: ParseState) -> tuple[Hashable, ...]:
    """Identifies what may follow. Partial characters are alike if no regex tells them apart."""
    derivatives, pending = position.derivatives, position.pending
    if pending and not position.in_escape:
        first, end, missing = code_points_from(pending)
        if all(
            bisect_right(each.class_starts, first) == bisect_left(each.class_starts, end)
            for each in derivatives
        ):
            return tuple(each.derive(first) for each in derivatives), missing
    return derivatives, pending
