"""Takes random walks through each corpus schema's masks, with a budget and without one."""

import argparse
import gc
import json
from collections import Counter
from decimal import Decimal, localcontext
from pathlib import Path
from typing import Any, get_args

import jsonschema
import numpy as np
from tqdm import tqdm

from benchmarks.common import CORPUS, print_table, read_cases, tekken
from benchmarks.walks import Walk
from processors import Constraint, DocumentError, MatchError, SchemaError, Vocabulary
from processors.compile import schema_grammar
from processors.document.plain_tokens import PlainTokens
from processors.schema import final_check
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.schema_text import serialise
from processors.tokens.kinds import TokenKinds

JUDGES = {
    4: jsonschema.Draft4Validator,
    6: jsonschema.Draft6Validator,
    7: jsonschema.Draft7Validator,
    2019: jsonschema.Draft201909Validator,
    2020: jsonschema.Draft202012Validator,
}


RANDOM_TOKENS = 60  # A walk with no budget heads for the end after this many.


def walks(schema: Any, vocabulary: Vocabulary, seed: int) -> tuple[ClientSchema, dict[str, Walk]]:
    """Two walks for a schema, whose options the seed picks. Raises SchemaError."""
    random, source = np.random.default_rng(seed), ClientSchema(serialise(schema))
    whitespace, key_order = get_args(Whitespace)[seed % 3], get_args(KeyOrder)[seed // 3 % 3]
    grammar = schema_grammar(source, whitespace, seed % 4 == 0, key_order)
    constraint = Constraint(grammar, vocabulary)
    budget = constraint.smallest_budget + int(random.integers(100))
    return source, {
        "with a budget": Walk(constraint, budget, random),
        "without": Walk(constraint, None, random),
    }


def outcome(source: ClientSchema, walk: Walk) -> tuple[str, str]:
    """Runs a walk and judges its document. Returns the kind of outcome, and details."""
    try:
        text = walk.run(walk.budget or RANDOM_TOKENS)
        final_check.check_value(final_check.parse(text), source)
    except MatchError as error:
        return "failed while decoding", f"{error} {walk.text[-200:]!r}"
    except DocumentError as error:
        is_announced = bool(walk.constraint.checked_after)
        kind = "broke a keyword in `checked_after`" if is_announced else "broke the schema"
        return f"{kind}, and was reported", f"{error} {walk.text[-200:]!r}"
    exact = json.loads(json.dumps(source.root), parse_float=Decimal)
    try:
        with localcontext(prec=2000):
            JUDGES[source.draft](exact).validate(json.loads(text, parse_float=Decimal))
    except jsonschema.ValidationError as error:
        return "reported as a success, but jsonschema rejects it", error.message
    except Exception as error:
        return "reported as a success, but jsonschema cannot judge it", repr(error)
    return "valid", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="the folder of public data")
    parser.add_argument("--every", type=int, default=4, help="take one case in so many")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    corpus = read_cases(arguments.corpus / "real-schemas.jsonl.xz")
    cases = corpus[arguments.seed % arguments.every :: arguments.every]
    vocabulary = Vocabulary.from_tokenizer(tekken())
    counts: dict[str, Counter[str]] = {"with a budget": Counter(), "without": Counter()}
    steps: dict[str, list[float]] = {name: [] for name in counts}
    vocabulary.cached(TokenKinds)
    vocabulary.cached(PlainTokens)
    gc.freeze()  # vLLM does this too, once it has started.
    for seed, case in enumerate(tqdm(cases, mininterval=2), arguments.seed):
        try:
            source, both = walks(case["schema"], vocabulary, seed)
        except SchemaError:
            for each in counts.values():
                each["schema refused"] += 1
            continue
        for name, walk in both.items():
            kind, detail = outcome(source, walk)
            counts[name][kind] += 1
            steps[name] += walk.step_seconds
            slowest = max(walk.step_seconds, default=0)
            if kind != "valid" or slowest > 0.1:
                where = f"{case['id']}, seed {seed}, {name}, a step of {slowest:.2f} s"
                tqdm.write(f"{where}: {kind}: {detail[:400]!a}")
    kinds = sum(counts.values(), Counter[str]()).most_common()
    rows = [[kind, *(each[kind] for each in counts.values())] for kind, _ in kinds]
    print_table([f"outcome, of {len(cases)} schemas", *counts], rows)
    rows = [
        [name, len(times), *(f"{1000 * t:.2f}" for t in np.percentile(times, [50, 99, 99.9, 100]))]
        for name, times in steps.items()
    ]
    print_table(["walks", "steps", "p50, ms", "p99", "p99.9", "slowest"], rows)


if __name__ == "__main__":
    main()
