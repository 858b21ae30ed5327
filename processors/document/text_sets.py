"""Sets of byte strings that are searched by prefix, at a cost that hardly grows with their size."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

TokenLookup = Callable[[bytes], list[int] | None]

# The latest additions are kept apart from the bulk, so that an addition copies at most this many.
MAX_RECENT = 32
_AFTER_ANY_TEXT = b"\xff"  # This byte never occurs in UTF-8.


class TextSet:
    """An immutable sorted set. `plus` makes a larger one that shares most of this one's storage."""

    __slots__ = ("_hash", "_merged", "_older", "_recent", "max_bytes", "size")

    def __init__(self, texts: Iterable[bytes] = ()) -> None:
        self._older = tuple(sorted(texts))
        self._recent: tuple[bytes, ...] = ()
        self._merged: tuple[bytes, ...] | None = None
        self._hash = sum(map(hash, self._older))
        self.size = len(self._older)
        self.max_bytes = max(map(len, self._older), default=0)

    def plus(self, text: bytes) -> "TextSet":
        """The set with `text` added, which must not be in it already."""
        larger = object.__new__(TextSet)
        if len(self._recent) < MAX_RECENT:
            larger._older, larger._recent = self._older, tuple(sorted((*self._recent, text)))
        else:
            larger._older, larger._recent = self._all(), (text,)
        larger._merged, larger._hash, larger.size = None, self._hash + hash(text), self.size + 1
        larger.max_bytes = max(self.max_bytes, len(text))
        return larger

    def __contains__(self, text: bytes) -> bool:
        index = bisect_left(self._older, text)
        return self._older[index : index + 1] == (text,) or text in self._recent

    def count(self, prefix: bytes) -> int:
        older, recent, end = self._older, self._recent, prefix + _AFTER_ANY_TEXT
        in_older = bisect_left(older, end) - bisect_left(older, prefix) if older else 0
        return in_older + bisect_left(recent, end) - bisect_left(recent, prefix)

    def members_if_few(self) -> tuple[bytes, ...] | None:
        """All the members, if there are so few that a scan is faster than a search."""
        return self._older + self._recent if self.size <= MAX_RECENT else None

    def next_bytes(self, prefix: bytes) -> list[bytes]:
        """The bytes that follow `prefix` in some member."""
        found, size = set(), len(prefix)
        for texts in (self._older, self._recent):
            index = bisect_left(texts, prefix + b"\0")
            while index < len(texts) and texts[index].startswith(prefix):
                byte = texts[index][size : size + 1]
                found.add(byte)
                index = bisect_left(texts, prefix + byte + _AFTER_ANY_TEXT, index)
        return sorted(found)

    def __hash__(self) -> int:
        return hash(self._hash)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TextSet) or self._hash != other._hash:
            return False
        if self._older is other._older:
            return self._recent == other._recent
        return self._all() == other._all()

    def _all(self) -> tuple[bytes, ...]:
        if self._merged is None:
            self._merged = tuple(sorted(self._older + self._recent))
        return self._merged


NO_TEXTS = TextSet()


class SeenValues:
    """The keys or scalars that must not be repeated.

    It is a view of several `TextSet`s. Each comes with a label, and contributes the members that
    start with that label, without the label.
    """

    __slots__ = ("_sources",)

    def __init__(self, sources: Iterable[tuple[TextSet, bytes]] = ()) -> None:
        self._sources = list(sources)

    def __or__(self, other: "SeenValues") -> "SeenValues":
        return SeenValues(self._sources + other._sources)

    def __contains__(self, text: bytes) -> bool:
        return any(label + text in texts for texts, label in self._sources)

    def count(self, start: bytes) -> int:
        """An upper bound on the number of values that begin with `start`."""
        total = 0
        for texts, label in self._sources:
            total += texts.count(label + start)
        return total

    @property
    def max_bytes(self) -> int:
        """An upper bound on the length of a value."""
        return max((texts.max_bytes - len(label) for texts, label in self._sources), default=0)

    def tokens_along(self, start: bytes, look_up: TokenLookup) -> list[int]:
        """The tokens that `look_up` returns for each text that continues `start` along a value.

        If `look_up` returns None for a text, no longer text that starts with it is tried.
        """
        tokens: list[int] = []
        for texts, label in self._sources:
            pieces = [b""]
            for piece in pieces:
                for byte in texts.next_bytes(label + start + piece):
                    if (found := look_up(piece + byte)) is not None:
                        pieces.append(piece + byte)
                        tokens += found
        return tokens

    def tokens_completing(self, start: bytes, look_up: TokenLookup) -> list[int]:
        """Like `tokens_along`, but it may leave out the texts that stop short of a value's end."""
        tokens: list[int] = []
        for texts, label in self._sources:
            if (members := texts.members_if_few()) is None:
                tokens += SeenValues([(texts, label)]).tokens_along(start, look_up)
                continue
            prefix = label + start
            for text in members:
                if text.startswith(prefix):
                    tokens += look_up(text[len(prefix) :]) or ()
        return tokens


NO_SEEN_VALUES = SeenValues()
