"""Times a token's mask and advance in a document, and in one that is ten times as long."""

import gc
import json
import time
from collections.abc import Callable
from random import Random
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import print_table, tekken
from benchmarks.workloads import INTEGER, STRING, record
from processors import Constraint, Vocabulary, compile_schema
from processors.tokens import bitmask

ROUNDS = 3
SPARE_TOKENS = 500  # A budget has this many tokens more than the document needs.


class Case(NamedTuple):
    schema: dict[str, Any]
    size: int
    document: Callable[[int], Any]


def _distinct_words(count: int) -> list[str]:
    random = Random(count)
    drawn = ("".join(random.choices(ascii_lowercase, k=7)) for _ in range(2 * count))
    return list(dict.fromkeys(drawn))[:count]


def _unique(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items, "uniqueItems": True}


FREE_KEYS = {"type": "object", "additionalProperties": INTEGER}
CASES = {
    "words in a string": Case(
        record(text=STRING), 200, lambda n: {"text": "\n".join(_distinct_words(n))}
    ),
    "words in a string with `maxLength`": Case(
        STRING | {"maxLength": 20_000}, 200, lambda n: " ".join(_distinct_words(n))
    ),
    "unique integers": Case(_unique(INTEGER), 100, lambda n: list(range(n))),
    "unique numbers": Case(
        _unique({"type": "number"}),
        100,
        lambda n: [i / 8 for i in Random(0).sample(range(9999), n)],
    ),
    "unique strings": Case(_unique(STRING), 100, _distinct_words),
    "unique records": Case(
        _unique(record(kind={"enum": ["a", "b"]}, id=INTEGER, name=STRING)),
        30,
        lambda n: [
            {"kind": "a", "id": i // 2, "name": w} for i, w in enumerate(_distinct_words(n))
        ],
    ),
    "free keys": Case(FREE_KEYS, 100, lambda n: dict.fromkeys(_distinct_words(n), 1)),
    "numbered free keys": Case(FREE_KEYS, 100, lambda n: {f"key_{i}": i for i in range(n)}),
    "keys with a pattern": Case(
        FREE_KEYS | {"propertyNames": {"pattern": "^[a-z]+$", "maxLength": 30}},
        100,
        lambda n: dict.fromkeys(_distinct_words(n), 1),
    ),
}


def microseconds_per_token(constraint: Constraint, document: Any, has_budget: bool) -> float:
    """The mean CPU time over the document's tokens."""
    tokens = constraint.vocabulary.encode(json.dumps(document))
    matcher = constraint.start(len(tokens) + SPARE_TOKENS if has_budget else None)
    mask = np.empty(constraint.vocabulary.mask_words, np.uint32)
    started = time.process_time()
    for token in tokens:
        matcher.fill(mask)
        if not bitmask.has(mask, token):
            raise RuntimeError("a valid document was masked")
        matcher.advance(token)
    return (time.process_time() - started) / len(tokens) * 1e6


def main() -> None:
    vocabulary = Vocabulary.from_tokenizer(tekken())
    gc.freeze()
    rows = []
    for name, (schema, size, document) in CASES.items():
        row = [f"{size} {name}"]
        for has_budget in (False, True):
            short, long = (
                min(
                    microseconds_per_token(
                        compile_schema(schema, vocabulary), document(count), has_budget
                    )
                    for _ in range(ROUNDS)
                )
                for count in (size, 10 * size)
            )
            row += [f"{short:.0f}", f"{long / short:.1f}x"]
        rows.append(row)
    ratio_header = "at ten times the length"
    print_table(["document", "µs a token", ratio_header, "µs with a budget", ratio_header], rows)


if __name__ == "__main__":
    main()
