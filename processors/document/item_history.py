"""Records the items that an array with `uniqueItems` has held so far, to detect a repeat.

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
    facts: TextSet = NO_TEXTS  # the facts of all items, including the current one
    path: tuple[bytes | int, ...] = ()  # a key or an index for each open container in the item
    digest: int = 0  # the sum of the hashes of the current item's facts
    is_new: bool = False  # whether the current item already differs from every earlier one

    @property
    def value_label(self) -> bytes:
        """The prefix of any fact about a scalar where the next value goes."""
        return _label(self.path, _VALUE)

    @property
    def key_label(self) -> bytes:
        """The prefix of any fact about a key of the innermost object."""
        return _label(self.path[:-1], _KEY)

    def opened(self, is_object: bool) -> "ItemHistory":
        fact = _label(self.path, _CONTAINER) + (b"{" if is_object else b"[")
        return self._with_fact(fact, (*self.path, b"" if is_object else 0))

    def with_key(self, key: bytes) -> "ItemHistory":
        return self._with_fact(self.key_label + key, (*self.path[:-1], key))

    def with_scalar(self, value: bytes) -> "ItemHistory":
        return self._with_fact(self.value_label + value, self.path)

    def closed(self) -> "ItemHistory":
        return self._replace(path=self.path[:-1])

    def after_value(self) -> "ItemHistory | None":
        """The history once a value has ended. None if that completes a repeated item."""
        if self.path:
            last = self.path[-1]
            return self._replace(path=(*self.path[:-1], last + 1)) if type(last) is int else self
        if not self.digest:  # The item is a scalar, so it has just one fact.
            return ItemHistory(self.facts) if self.is_new else None
        whole = _WHOLE_ITEM + b"%x" % self.digest
        return None if whole in self.facts else ItemHistory(self.facts.plus(whole))

    def _with_fact(self, fact: bytes, path: tuple[bytes | int, ...]) -> "ItemHistory":
        is_new = fact not in self.facts
        fact_hash = int.from_bytes(blake2b(fact, digest_size=16).digest()) if path else 0
        facts = self.facts.plus(fact) if is_new else self.facts
        return ItemHistory(facts, path, self.digest + fact_hash, self.is_new or is_new)


def _label(path: tuple[bytes | int, ...], kind: bytes) -> bytes:
    return repr(path).encode() + kind if path else kind
