"""The form of a whole reply, as plain data: a graph of segments that the reply may go through.

A segment is free text, fixed text or a document. For example, a reply that thinks and then answers
in JSON has a free segment that ends with `</think>`, and then a document.
"""

from collections.abc import Callable, Mapping
from math import inf
from typing import Literal, NamedTuple

END = -1  # In place of a segment's index, this says that the reply may end.

Label = Literal["reasoning", "text", "document", "calls", "marker"]
# Which forced tokens still take a step, because their log probabilities are wanted. `in_values`
# means those in a number or a free string: after the `15` of 150, a maximum of 100 forces the end.
Scored = Literal["none", "in_values", "all"]


class Segment(NamedTuple):
    kind: Literal["free", "fixed", "document"]
    label: Label
    # For a free segment, this is the marker that ends it. For a fixed one it is the text itself,
    # and for a document it is the key of its grammar.
    text: str
    # The segments that may follow, among which the model's tokens choose. If a free segment has
    # none, its marker is masked.
    next: tuple[int, ...]
    # The next three are for a free segment.
    may_end: bool = False  # The reply may end inside it.
    limit: int | None = None  # After so many tokens, its marker is forced.
    banned_start: bytes = b""  # It may not open with this bracket, because that starts a call.
    scored: Scored = "none"


class OutputStructure(NamedTuple):
    segments: tuple[Segment, ...]
    first: tuple[int, ...]  # the indices of the segments that the reply may start with

    @property
    def keys(self) -> list[str]:
        """The keys of the documents' grammars."""
        return [segment.text for segment in self.segments if segment.kind == "document"]

    @property
    def is_plain(self) -> bool:
        """Whether it allows any tokens at all, so that the reply needs no masks."""
        return self.scoring({}) == PROSE

    def scoring(self, scored: Mapping[Label, Scored]) -> "OutputStructure":
        """Returns a copy in which each segment's `scored` is set by its label."""
        segments = (
            segment._replace(scored=scored.get(segment.label, "none")) for segment in self.segments
        )
        return OutputStructure(tuple(segments), self.first)

    def costs_to_end(self, cost: Callable[[Segment], float]) -> dict[int, float]:
        """For each segment's index, the lowest total `cost` from its start to the reply's end."""
        totals = dict.fromkeys(range(len(self.segments)), inf) | {END: 0}
        for _ in self.segments:  # As in Bellman-Ford, one round for each segment is enough.
            for index, segment in enumerate(self.segments):
                onward = min((totals[each] for each in segment.next), default=inf)
                totals[index] = 0 if segment.may_end else cost(segment) + onward
        return totals


PROSE = OutputStructure((Segment("free", "text", "", next=(), may_end=True),), first=(0,))


def document_structure(key: str) -> OutputStructure:
    """The structure of a reply that is one document and nothing else."""
    return OutputStructure((Segment("document", "document", key, next=(END,)),), first=(0,))
