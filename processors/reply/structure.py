"""The form of a whole reply, as plain data: segments of free text, fixed text and documents."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Literal, NamedTuple

END = -1  # in place of a segment: the reply may end

Label = Literal["reasoning", "text", "document", "calls", "marker"]
# Which forced tokens still take a step, because their log probabilities are wanted. `in_values`
# has those in a number or a free string: after the `15` of 150, a maximum of 100 forces the end.
Scored = Literal["none", "in_values", "all"]


class Segment(NamedTuple):
    kind: Literal["free", "fixed", "document"]
    label: Label
    text: str  # free: the marker that ends it. fixed: the text. document: its grammar's key
    next: tuple[int, ...]  # the model's tokens choose among these; with none, the marker is banned
    may_end: bool = False  # free: the reply may end inside it
    limit: int | None = None  # free: after so many tokens, the marker is forced
    shuns_brace: bool = False  # free: it may not open with `{`, which starts a call
    scored: Scored = "none"


class OutputStructure(NamedTuple):
    segments: tuple[Segment, ...]
    first: tuple[int, ...]

    @property
    def keys(self) -> list[str]:
        return [segment.text for segment in self.segments if segment.kind == "document"]

    @property
    def is_plain(self) -> bool:
        """Whether any tokens at all will do, so that it needs no masks."""
        return self.scoring({}) == PROSE

    def scoring(self, scored: Mapping[Label, Scored]) -> "OutputStructure":
        segments = (
            segment._replace(scored=scored.get(segment.label, "none")) for segment in self.segments
        )
        return OutputStructure(tuple(segments), self.first)

    def distances(self, cost: Callable[[Segment], float]) -> dict[int, float]:
        """From the start of each segment, the cheapest way to the end of the reply."""
        distance = dict.fromkeys(range(len(self.segments)), inf) | {END: 0}
        for _ in self.segments:
            for index, segment in enumerate(self.segments):
                onward = cost(segment) + min((distance[n] for n in segment.next), default=inf)
                distance[index] = 0 if segment.may_end else onward
        return distance


PROSE = OutputStructure((Segment("free", "text", "", (), may_end=True),), (0,))


def document_structure(key: str) -> OutputStructure:
    return OutputStructure((Segment("document", "document", key, (END,)),), (0,))
