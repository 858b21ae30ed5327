"""What `x-verbatim` costs for a request's text, and for one ten times as long."""

import gc
import time
from random import Random
from typing import Any

from benchmarks.common import print_table, tekken
from benchmarks.flat_cost import ROUNDS, microseconds
from benchmarks.workloads import CITIES, FAULTS, GOODS, NAMES, STRING
from processors import Vocabulary, compile_schema
from processors.verbatim.binding import bind

CHARACTERS = 10_000
PIECE = STRING | {"x-verbatim": True}
PIECES: dict[str, dict[str, Any]] = {
    "any piece": PIECE,
    "with `maxLength`": PIECE | {"maxLength": 80},
    "with a pattern": PIECE | {"pattern": r"^[A-Z].*\d$"},
}


def sentences(characters: int) -> list[str]:
    """A longer text starts with the shorter one."""
    random, drawn = Random(0), []
    while characters > 0:
        name, city, good, fault = map(random.choice, (NAMES, CITIES, GOODS, FAULTS))
        drawn.append(f"{name} of {city}: the {good} {fault}, order {random.randrange(10**5)}")
        characters -= len(drawn[-1]) + 2
    return drawn


def costs(vocabulary: Vocabulary, piece: dict[str, Any], characters: int) -> tuple[float, float]:
    """Milliseconds to prepare, and microseconds for a token."""
    constraint = compile_schema({"type": "array", "items": piece}, vocabulary)
    drawn = sentences(characters)
    started = time.process_time()
    bound = constraint.copying(bind(constraint.grammar, [". ".join(drawn)]))
    preparing = (time.process_time() - started) * 1000
    copied = [each for each in drawn if len(each) <= 80][:20]
    return preparing, microseconds(bound, copied, has_budget=False)


def main() -> None:
    vocabulary = Vocabulary.from_tokenizer(tekken())
    gc.freeze()
    rows = []
    for name, piece in PIECES.items():
        short, long = (
            [costs(vocabulary, piece, size) for _ in range(ROUNDS)]
            for size in (CHARACTERS, 10 * CHARACTERS)
        )
        row = [name]
        for index in range(2):
            least, longer = (min(each[index] for each in rounds) for rounds in (short, long))
            row += [f"{least:.0f}", f"{longer / least:.1f}x"]
        rows.append(row)
    at_ten = "at ten times the text"
    print_table([f"{CHARACTERS:,} characters", "ms to prepare", at_ten, "µs a token", at_ten], rows)


if __name__ == "__main__":
    main()
