"""Scores our masks and their peers' on schemas that come with valid and invalid instances."""

import argparse
import gc
import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import llguidance.hf
import numpy as np
from llguidance import LLMatcher
from tqdm import tqdm

from benchmarks.common import CORPUS, print_table, read_cases, tekken
from processors import Constraint, DocumentError, MatchError, SchemaError, Vocabulary
from processors.compile import schema_grammar
from processors.schema import final_check
from processors.schema.layout import KeyOrder
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.schema_text import serialise
from processors.tokens import bitmask

Passes = Callable[[list[int]], bool]  # whether the masks allow a document's tokens


@dataclass
class Score:
    """How one engine did on one schema."""

    accepted: bool = False  # whether the schema compiled
    blocked: int = 0  # valid instances that the masks stop
    leaked: int = 0  # invalid instances that the masks pass
    escaped: int = 0  # of those, the ones that the final check passes too
    failed: int = 0  # instances on which the matcher raised, or allowed no token
    tests: int = 0
    seconds: float = 0.0  # CPU time to compile
    note: str = ""


class Engine:
    def __init__(self, tokenizer: Any) -> None:
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.mask = np.zeros(self.vocabulary.mask_words, np.uint32)

    def compile(self, schema: Any, score: Score) -> Passes:
        """Raises ValueError or SchemaError for a schema that it refuses."""
        raise NotImplementedError

    def final_check(self, text: str) -> bool:
        return True

    def score(self, case: dict[str, Any]) -> Score:
        score = Score(tests=len(case["tests"]))
        try:
            passes = self.compile(case["schema"], score)
        except (ValueError, RuntimeError, SchemaError) as error:
            score.note = f"{getattr(error, 'code', '')} {error}"[:200]
            return score
        score.accepted = True
        for test in case["tests"]:
            text = json.dumps(test["data"], ensure_ascii=False)
            tokens = self.vocabulary.ll_tokenizer.tokenize_str(text)
            passed = passes([*tokens, self.vocabulary.end_tokens[0]])
            if test["valid"] and not passed:
                score.blocked += 1
            if passed and not test["valid"]:
                score.leaked += 1
                if self.final_check(text):
                    score.escaped += 1
        return score


class Strictserve(Engine):
    def __init__(self, tokenizer: Any, key_order: KeyOrder = "any") -> None:
        super().__init__(tokenizer)
        self._key_order = key_order

    def compile(self, schema: Any, score: Score) -> Passes:
        self._source = ClientSchema(serialise(schema))
        started = time.process_time()
        grammar = schema_grammar(self._source, "spaced", True, self._key_order)
        constraint = Constraint(grammar, self.vocabulary)
        score.seconds = time.process_time() - started
        score.note = " ".join(constraint.checked_after[:3])

        def passes(tokens: list[int]) -> bool:
            matcher = constraint.start()
            for token in tokens:
                try:
                    matcher.fill(self.mask)
                    if not bitmask.has(self.mask, token):
                        if not self.mask.any():
                            score.failed += 1
                        return False
                    matcher.advance(token)
                except MatchError as error:
                    score.failed += 1
                    score.note = str(error)
                    return False
            return True

        return passes

    def final_check(self, text: str) -> bool:
        try:
            final_check.check_value(final_check.parse(text), self._source)
        except DocumentError:
            return False
        return True


class Llguidance(Engine):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)

    def compile(self, schema: Any, score: Score) -> Passes:
        text = json.dumps(schema)
        started = time.process_time()
        prototype = LLMatcher(
            self._tokenizer, LLMatcher.grammar_from_json_schema(text), log_level=0
        )
        score.seconds = time.process_time() - started
        if prototype.is_error():
            raise ValueError(prototype.get_error())

        def passes(tokens: list[int]) -> bool:
            matcher = prototype.deep_copy()
            for token in tokens:
                matcher.unsafe_compute_mask_ptr(self.mask.ctypes.data, self.mask.nbytes)
                if not (bitmask.has(self.mask, token) and matcher.consume_token(token)):
                    return False
            return True

        return passes


class Xgrammar(Engine):
    def __init__(self, tokenizer: Any) -> None:
        import xgrammar

        super().__init__(tokenizer)
        self._xgrammar = xgrammar
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
        self._compiler = xgrammar.GrammarCompiler(info, cache_enabled=False)

    def compile(self, schema: Any, score: Score) -> Passes:
        started = time.process_time()
        grammar = self._compiler.compile_json_schema(json.dumps(schema), any_whitespace=True)
        score.seconds = time.process_time() - started
        return lambda tokens: all(map(self._xgrammar.GrammarMatcher(grammar).accept_token, tokens))


def summary(name: str, scores: list[Score]) -> list[object]:
    tested = [score for score in scores if score.tests]
    exact = sum(s.accepted and not s.blocked and not s.leaked for s in tested)
    p50, p99 = np.percentile([s.seconds * 1000 for s in scores if s.accepted], [50, 99])
    return [
        name,
        len(scores),
        f"{sum(s.accepted for s in scores) / len(scores):.2%}",
        f"{exact / len(tested):.2%}",
        f"{sum(bool(s.leaked) for s in tested) / len(tested):.2%}",
        sum(s.escaped for s in scores) if name.startswith("strictserve") else "",
        sum(bool(s.failed) for s in scores) if name.startswith("strictserve") else "",
        f"{p50:.1f} / {p99:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="the folder of public data")
    parser.add_argument("--suite", action="store_true", help="score the JSON Schema Test Suite")
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    parser.add_argument("--key-order", choices=get_args(KeyOrder), default="any")
    parser.add_argument("--xgrammar-every", type=int, default=60, help="of those; 0 for none")
    parser.add_argument("--details", type=Path, help="write our score for each case here")
    arguments = parser.parse_args()
    name = "json-schema-test-suite" if arguments.suite else "real-schemas"
    cases = read_cases(arguments.corpus / f"{name}.jsonl.xz")[:: arguments.every]
    tokenizer = tekken()
    ours, theirs = Strictserve(tokenizer, arguments.key_order), Llguidance(tokenizer)
    gc.freeze()  # Otherwise garbage collections of the corpus would be timed.
    pairs = [(ours.score(case), theirs.score(case)) for case in tqdm(cases, mininterval=2)]
    scores = [score for score, _ in pairs]
    rows = [summary("strictserve", scores), summary("llguidance", [score for _, score in pairs])]
    both = [pair for pair in pairs if pair[0].accepted and pair[1].accepted]
    rows.append(
        summary("strictserve, on those that llguidance accepts", [score for score, _ in both])
    )
    if (step := arguments.xgrammar_every) and not arguments.suite:
        sampled = list(map(Xgrammar(tokenizer).score, tqdm(cases[::step], mininterval=2)))
        rows += [
            summary("strictserve, sample", scores[::step]),
            summary("xgrammar, sample", sampled),
        ]
    if arguments.details:
        details = {case["id"]: asdict(score) for case, score in zip(cases, scores, strict=True)}
        arguments.details.write_text(json.dumps(details, indent=0))
    header = ["engine", "schemas", "accepted", "exact", "leaking", "past the final check"]
    print_table([*header, "failing", "compile p50 / p99, ms"], rows)


if __name__ == "__main__":
    main()
