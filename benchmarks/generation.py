"""Generates a document for each corpus schema from random logits, with closing on."""

import argparse
import gc
import json
import time
from collections import Counter
from decimal import Decimal, localcontext
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
from tqdm import tqdm

from benchmarks.common import CORPUS, print_table, read_cases, tekken
from processors import Constraint, DocumentError, MatchError, SchemaError, Vocabulary
from processors.compile import schema_grammar
from processors.schema import verify
from processors.schema.source import Source, serialise
from processors.tokens.kinds import TokenKinds

JUDGES = {
    4: jsonschema.Draft4Validator,
    6: jsonschema.Draft6Validator,
    7: jsonschema.Draft7Validator,
    2019: jsonschema.Draft201909Validator,
    2020: jsonschema.Draft202012Validator,
}


def generate(
    constraint: Constraint, budget: int, random: np.random.Generator, steps: list[float]
) -> str:
    """Adds each step's time to `steps`. Punctuation is favoured, or all would be one string."""
    vocabulary = constraint.vocabulary
    punctuation = vocabulary.table(_punctuation)
    matcher = constraint.start(budget)
    text = b""
    for _ in range(budget):
        started = time.process_time()
        allowed = matcher.allowed()
        masking = time.process_time() - started
        if random.random() < 0.4 and (allowed & punctuation).any():
            allowed &= punctuation
        choices = allowed.nonzero()[0]
        if not len(choices):
            raise MatchError("no token is allowed")
        token = int(choices[random.integers(len(choices))])
        started = time.process_time()
        matcher.advance(token)
        steps.append(masking + time.process_time() - started)
        text += vocabulary.tokens[token]
        if matcher.is_over:
            break
    return text.decode(errors="replace")


def _punctuation(vocabulary: Vocabulary) -> Any:
    return np.array([text[:1] in b'",[]{}' or text[:2] == b' "' for text in vocabulary.tokens])


def outcome(schema: Any, vocabulary: Vocabulary, seed: int, steps: list[float]) -> tuple[str, str]:
    random = np.random.default_rng(seed)
    try:
        source = Source(serialise(schema))
        grammar = schema_grammar(source, ("spaced", "compact", "flexible")[seed % 3], seed % 4 == 0)
        constraint = Constraint(grammar, vocabulary)
        budget = constraint.smallest_budget + int(random.integers(100))
    except SchemaError as error:
        return "schema refused", str(error)
    text = ""
    try:
        text = generate(constraint, budget, random, steps)
        verify.check_value(verify.parse(text), source)
    except (MatchError, DocumentError) as error:
        return "failed, and reported", f"{error} {text[-200:]}"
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
    cases = read_cases(arguments.corpus / "real-schemas.jsonl.xz")[
        arguments.seed % arguments.every :: arguments.every
    ]
    vocabulary = Vocabulary.from_tokenizer(tekken())
    counts: Counter[str] = Counter()
    steps: list[float] = []
    vocabulary.table(TokenKinds)
    gc.freeze()  # as vLLM does once it has started
    for seed, case in enumerate(tqdm(cases, mininterval=2), arguments.seed):
        before = len(steps)
        kind, detail = outcome(case["schema"], vocabulary, seed, steps)
        counts[kind] += 1
        slowest = max(steps[before:], default=0)
        if kind != "valid" or slowest > 0.5:
            tqdm.write(f"{case['id']}, a step of {slowest:.2f} s: {kind}: {detail[:400]!a}")
    rows = [(kind, count, f"{count / len(cases):.2%}") for kind, count in counts.most_common()]
    print_table(["outcome", "schemas", "share"], rows)
    times = [f"{1000 * each:.2f}" for each in np.percentile(steps, [50, 99, 99.9, 100])]
    print_table(["steps", "p50, ms", "p99", "p99.9", "slowest"], [[len(steps), *times]])


if __name__ == "__main__":
    main()
