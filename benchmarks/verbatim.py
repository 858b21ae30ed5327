"""Times `x-verbatim` on a request's text, and on one that is ten times as long."""

import gc
import time
from random import Random
from typing import Any

from benchmarks.common import print_table, tekken
from benchmarks.flat_cost import ROUNDS, microseconds_per_token
from benchmarks.workloads import CITIES, FAULTS, GOODS, NAMES, STRING
from processors import Vocabulary, compile_schema
from processors.verbatim.binding import bind

TEXT_CHARS = 10_000
PIECE = STRING | {"x-verbatim": True}
PIECES: dict[str, dict[str, Any]] = {
    "any piece": PIECE,
    "with `maxLength`": PIECE | {"maxLength": 80},
    "with a pattern": PIECE | {"pattern": r"^[A-Z].*\d$"},
}


def sentences(characters: int) -> list[str]:
    """Random sentences of this total length. A longer list starts with the shorter one."""
    random, drawn = Random(0), []
    while characters > 0:
        name, city, good, fault = map(random.choice, (NAMES, CITIES, GOODS, FAULTS))
        drawn.append(f"{name} of {city}: the {good} {fault}, order {random.randrange(10**5)}")
        characters -= len(drawn[-1]) + 2
    return drawn


def costs(vocabulary: Vocabulary, piece: dict[str, Any], characters: int) -> tuple[float, float]:
    """The milliseconds to bind the text, and the microseconds per token."""
    constraint = compile_schema({"type": "array", "items": piece}, vocabulary)
    drawn = sentences(characters)
    started = time.process_time()
    bound = constraint.bound_to(bind(constraint.grammar, [". ".join(drawn)]))
    prepare_ms = (time.process_time() - started) * 1000
    copied = [each for each in drawn if len(each) <= 80][:20]
    return prepare_ms, microseconds_per_token(bound, copied, has_budget=False)


def main() -> None:
    vocabulary = Vocabulary.from_tokenizer(tekken())
    gc.freeze()
    rows = []
    for name, piece in PIECES.items():
        short, long = (
            [costs(vocabulary, piece, size) for _ in range(ROUNDS)]
            for size in (TEXT_CHARS, 10 * TEXT_CHARS)
        )
        row = [name]
        for index in range(2):
            best_short, best_long = (
                min(each[index] for each in rounds) for rounds in (short, long)
            )
            row += [f"{best_short:.0f}", f"{best_long / best_short:.1f}x"]
        rows.append(row)
    ratio_header = "at ten times the text"
    print_table(
        [f"{TEXT_CHARS:,} characters", "ms to prepare", ratio_header, "µs a token", ratio_header],
        rows,
    )


if __name__ == "__main__":
    main()
