"""Which pieces of a text meet a string's pattern and lengths."""

import numpy as np

from processors.errors import SchemaError
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.scalars.strings import STRING, quote
from processors.schema.text_numbers import boundaries
from processors.schema.verbatim_keyword import CopyRule
from processors.verbatim.suffixes import Numbers

STATES_A_CHARACTER = 24  # that a pattern may be in, on average
SPARE_STATES = 200_000  # so that a short text is never refused


def last_ends(text: str, rule: CopyRule) -> Numbers:
    """For each start, where the longest fitting piece from there ends. -1 if there is none.

    So a piece can be finished exactly if it has not passed the last end of one of its occurrences.
    No piece starts or ends inside a number.
    """
    starts, longest = np.arange(len(text) + 1), int(min(rule.longest, len(text)))
    flags = boundaries(text)
    is_boundary = np.frombuffer(flags, np.bool_)
    if rule.pattern is STRING:
        last_boundaries = np.maximum.accumulate(starts * is_boundary)
        ends = last_boundaries[np.minimum(starts + longest, len(text))]
    else:
        ends = np.array(_last_matches(text, rule.pattern, longest, flags))
    return np.where(is_boundary & (ends - starts >= rule.shortest), ends, -1).astype(np.int32)


def _last_matches(text: str, pattern: RegexTerm, longest: int, is_boundary: bytearray) -> list[int]:
    """Runs the pattern from every start at once. A run that meets an older one follows it."""
    size, opened = len(text), pattern.after('"')
    spellings = {char: quote(char)[1:-1] for char in set(text)}
    last_match = [-1] * (size + 1)  # of each run, while it was on its own
    leaders: dict[int, tuple[int, int]] = {}  # whom a run follows, and since which place

    def last_so_far(run: int) -> int:
        last, since = last_match[run], 0
        while run in leaders:
            run, joined = leaders[run]
            since = max(since, joined)
            last = last_match[run] if last_match[run] >= since else last
        return last

    ends: list[int] = []
    arriving: list[tuple[RegexTerm, int]] = []
    effort = SPARE_STATES + STATES_A_CHARACTER * size
    for place in range(size + 1):
        runs: dict[RegexTerm, int] = {}
        for rest, run in (*arriving, (opened, place)):
            if rest is not NOTHING and runs.setdefault(rest, run) != run:
                leaders[run] = runs[rest], place
        for rest, run in runs.items():
            if is_boundary[place] and rest.matches('"'):
                last_match[run] = place
        if place >= longest:
            ends.append(last_so_far(place - longest))
        if place < size:
            spelling = spellings[text[place]]
            arriving = [(rest.after(spelling), run) for rest, run in runs.items()]
        if (effort := effort - len(runs)) < 0:
            raise SchemaError("schema_too_complex", "its pattern is too costly for so long a text")
    return ends + [last_so_far(run) for run in range(len(ends), size + 1)]
