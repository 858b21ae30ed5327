"""Finds which pieces of a text satisfy a string's pattern and its limits on length."""

import numpy as np

from processors.errors import SchemaError
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.scalars.strings import STRING, quote
from processors.schema.text_numbers import number_boundaries
from processors.schema.verbatim_keyword import CopyRule
from processors.verbatim.suffixes import IntArray

# The search has fuel for this many states of the pattern at each character, on average.
MAX_STATES_PER_CHAR = 24
BASE_FUEL = 200_000  # It has this much more, so that a short text is never refused.


def last_ends(text: str, rule: CopyRule) -> IntArray:
    """For each start, the end of the longest piece from there that satisfies `rule`, or -1.

    A piece in progress can be finished exactly if, at one of its occurrences, it has not passed
    that end. No piece starts or ends inside a number.
    """
    starts, longest = np.arange(len(text) + 1), int(min(rule.longest, len(text)))
    flags = number_boundaries(text)
    is_boundary = np.frombuffer(flags, np.bool_)
    if rule.pattern is STRING:
        last_boundaries = np.maximum.accumulate(np.where(is_boundary, starts, 0))
        ends = last_boundaries[np.minimum(starts + longest, len(text))]
    else:
        ends = np.array(_last_matches(text, rule.pattern, longest, flags))
    return np.where(is_boundary & (ends - starts >= rule.shortest), ends, -1).astype(np.int32)


def _last_matches(text: str, pattern: RegexTerm, longest: int, is_boundary: bytearray) -> list[int]:
    """For each start, the end of the pattern's longest match, or -1.

    It runs the pattern from every start at once, and names each run by its start. A run that
    reaches the same derivative as an older run is merged into that one.
    """
    size, opened = len(text), pattern.after('"')
    spellings = {char: quote(char)[1:-1] for char in set(text)}
    last_match = [-1] * (size + 1)  # each run's last match before it was merged
    merged_into: dict[int, tuple[int, int]] = {}  # the older run, and the index of the merge

    def last_so_far(run: int) -> int:
        last, since = last_match[run], 0
        while run in merged_into:
            run, joined = merged_into[run]
            since = max(since, joined)
            last = last_match[run] if last_match[run] >= since else last
        return last

    ends: list[int] = []
    arriving: list[tuple[RegexTerm, int]] = []
    fuel = BASE_FUEL + MAX_STATES_PER_CHAR * size
    for index in range(size + 1):
        runs: dict[RegexTerm, int] = {}
        for derivative, run in (*arriving, (opened, index)):
            if derivative is not NOTHING and runs.setdefault(derivative, run) != run:
                merged_into[run] = runs[derivative], index
        for derivative, run in runs.items():
            if is_boundary[index] and derivative.matches('"'):
                last_match[run] = index
        if index >= longest:
            ends.append(last_so_far(index - longest))
        if index < size:
            spelling = spellings[text[index]]
            arriving = [(derivative.after(spelling), run) for derivative, run in runs.items()]
        if (fuel := fuel - len(runs)) < 0:
            raise SchemaError("schema_too_complex", "its pattern is too costly for so long a text")
    return ends + [last_so_far(run) for run in range(len(ends), size + 1)]
