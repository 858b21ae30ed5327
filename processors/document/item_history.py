"""What an array with `uniqueItems` has held so far.

An item is a set of *facts*, each of which says what stands at one path within it. The item
`{"a": [5]}` has four: an object, its key `"a"`, an array there, and 5 at index 0 of that. Two items
are equal exactly if their facts are. So an item is new as soon as it has a fact that no earlier one
had, and if it never does, the sum of its facts' hashes says whether it is a repeat.
"""

from hashlib import blake2b
from typing import NamedTuple

from processors.document.text_sets import NO_TEXTS, TextSet

_VALUE, _KEY, _CONTAINER, _WHOLE_ITEM = b"=", b"?", b"+", b"#"


class ItemHistory(NamedTuple):
    facts: TextSet = NO_TEXTS  # of all the items, the one in progress included
    path: tuple[bytes | int, ...] = ()  # a key or an index for each container open in that item
    digest: int = 0  # of that item's facts so far
    is_new: bool = False  # whether that item is already unlike every earlier one

    @property
    def value_label(self) -> bytes:
        """How the facts about a scalar in the next value's place begin."""
        return _label(self.path, _VALUE)

    @property
    def key_label(self) -> bytes:
        """How the facts about the innermost object's keys begin."""
        return _label(self.path[:-1], _KEY)

    def opened(self, is_object: bool) -> "ItemHistory":
        fact = _label(self.path, _CONTAINER) + (b"{" if is_object else b"[")
        return self._noting(fact, (*self.path, b"" if is_object else 0))

    def with_key(self, key: bytes) -> "ItemHistory":
        return self._noting(self.key_label + key, (*self.path[:-1], key))

    def with_scalar(self, value: bytes) -> "ItemHistory":
        return self._noting(self.value_label + value, self.path)

    def closed(self) -> "ItemHistory":
        return self._replace(path=self.path[:-1])

    def after_value(self) -> "ItemHistory | None":
        """None if the value completes an item, and that is a repeat."""
        if self.path:
            last = self.path[-1]
            return self._replace(path=(*self.path[:-1], last + 1)) if type(last) is int else self
        if not self.digest:  # a scalar, which is its one fact
            return ItemHistory(self.facts) if self.is_new else None
        whole = _WHOLE_ITEM + b"%x" % self.digest
        return None if whole in self.facts else ItemHistory(self.facts.plus(whole))

    def _noting(self, fact: bytes, path: tuple[bytes | int, ...]) -> "ItemHistory":
        is_new = fact not in self.facts
        share = int.from_bytes(blake2b(fact, digest_size=16).digest()) if path else 0
        facts = self.facts.plus(fact) if is_new else self.facts
        return ItemHistory(facts, path, self.digest + share, self.is_new or is_new)


def _label(path: tuple[bytes | int, ...], kind: bytes) -> bytes:
    return repr(path).encode() + kind if path else kind
