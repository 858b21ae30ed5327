"""Times a whole masking step (advance, mask, apply) on a 131,072-token vocabulary."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from random import Random
from statistics import mean
from typing import Any

import llguidance.hf
import llguidance.torch
import numpy as np
import torch
from llguidance import LLMatcher
from processors.batch.masking import BatchMasker
from processors.batch.params import ReplyParams
from processors.batch.rows import Row

from benchmarks.common import print_table, tekken
from benchmarks.workloads import order, order_schema
from processors import Vocabulary, compile_object, compile_schema
from processors.reply.structure import document_structure

Step = Callable[[list[int], torch.Tensor], object]  # each row's last token, then the logits
STEPS = 60


class Engines:
    """Each method starts one row for each of the `heads`, the tokens that it already has."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._tokenizer = device, tekken()
        self.vocabulary = Vocabulary.from_tokenizer(self._tokenizer)
        self._native = llguidance.hf.from_tokenizer(self._tokenizer)
        self._compiled: dict[tuple[str, str], Any] = {}

    def writing(self, schema: Any, heads: list[list[int]]) -> Step:
        return lambda _, logits: logits.fill_(-torch.inf)

    def strictserve(self, schema: Any, heads: list[list[int]]) -> Step:
        vocabulary = self.vocabulary
        constraint = self._once(
            "ours",
            schema,
            lambda: compile_schema(schema, vocabulary) if schema else compile_object(vocabulary),
        )
        masker = BatchMasker(vocabulary.words, self._device)
        rows = [
            Row(ReplyParams("", document_structure("")), lambda _: constraint, vocabulary)
            for _ in heads
        ]
        for row, head in zip(rows, heads, strict=True):
            row.extend(head)

        def step(tokens: list[int], logits: torch.Tensor) -> None:
            for row, token in zip(rows, tokens, strict=True):
                row.extend([token])
            masker.apply(logits, list(enumerate(rows)))

        return step

    def llguidance(self, schema: Any, heads: list[list[int]]) -> Step:
        grammar = LLMatcher.grammar_from_json_schema(schema or {"type": "object"})
        matchers = [LLMatcher(self._native, grammar) for _ in heads]
        for matcher, head in zip(matchers, heads, strict=True):
            matcher.consume_tokens(head)
        packed = llguidance.torch.allocate_token_bitmask(len(heads), self.vocabulary.size)
        apply = self._stock_kernel()

        def step(tokens: list[int], logits: torch.Tensor) -> None:
            for index, (matcher, token) in enumerate(zip(matchers, tokens, strict=True)):
                matcher.consume_token(token)
                llguidance.torch.fill_next_token_bitmask(matcher, packed, index)
            apply(logits, packed.to(self._device, non_blocking=True))

        return step

    def xgrammar(self, schema: Any, heads: list[list[int]]) -> Step:
        import xgrammar

        compiler = self._once(
            "xgrammar",
            None,
            lambda: xgrammar.GrammarCompiler(
                xgrammar.TokenizerInfo.from_huggingface(self._tokenizer)
            ),
        )
        grammar = compiler.compile_json_schema(json.dumps(schema or {"type": "object"}))
        matchers = [xgrammar.GrammarMatcher(grammar) for _ in heads]
        for matcher, head in zip(matchers, heads, strict=True):
            all(map(matcher.accept_token, head))
        packed = xgrammar.allocate_token_bitmask(len(heads), self.vocabulary.size)

        def step(tokens: list[int], logits: torch.Tensor) -> None:
            for index, (matcher, token) in enumerate(zip(matchers, tokens, strict=True)):
                matcher.accept_token(token)
                matcher.fill_next_token_bitmask(packed, index)
            xgrammar.apply_token_bitmask_inplace(logits, packed)

        return step

    def _stock_kernel(self) -> Callable[[torch.Tensor, torch.Tensor], None]:
        """On a CPU, vLLM applies either backend's masks with xgrammar's kernel."""
        if self._device.type != "cpu":
            return llguidance.torch.apply_token_bitmask_inplace
        import xgrammar

        return xgrammar.apply_token_bitmask_inplace

    def _once(self, name: str, schema: Any, build: Callable[[], Any]) -> Any:
        if (key := (name, json.dumps(schema))) not in self._compiled:
            self._compiled[key] = build()
        return self._compiled[key]


def time_steps(step: Step, tails: list[list[int]], logits: torch.Tensor) -> Iterator[float]:
    for place in range(STEPS):
        tokens = [tail[place] for tail in tails]
        logits.zero_()
        if logits.is_cuda:
            torch.cuda.synchronize()
        started = time.perf_counter()
        step(tokens, logits)
        if logits.is_cuda:
            torch.cuda.synchronize()
        yield (time.perf_counter() - started) * 1000


def measure(
    engines: Engines, names: list[str], schema: Any, logits: torch.Tensor
) -> dict[str, float]:
    """The median over rounds of the mean step. Rows are at different places in new documents."""
    rounds: dict[str, list[float]] = {name: [] for name in names}
    for_peers = json.loads(json.dumps(schema).replace(', "uniqueItems": true', ""))  # they lack it
    for seed in range(6 if len(logits) > 1 else 60):
        random = Random(f"{seed} {len(logits)}")
        documents = [
            engines.vocabulary.encode(json.dumps(order(random))) for _ in range(len(logits))
        ]
        places = [random.randrange(len(tokens) - STEPS) for tokens in documents]
        heads = [tokens[:place] for tokens, place in zip(documents, places, strict=True)]
        tails = [tokens[place:] for tokens, place in zip(documents, places, strict=True)]
        for name in names:
            step = getattr(engines, name)(schema if name == "strictserve" else for_peers, heads)
            rounds[name].append(mean(time_steps(step, tails, logits)))
            if name != "writing" and not all(logits[i, t[STEPS]] == 0 for i, t in enumerate(tails)):
                raise RuntimeError(f"{name} masked a valid document")
    return {name: float(np.median(times[1:])) for name, times in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 64, 256])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engines = Engines(arguments.device)
    peers = ["llguidance", "xgrammar"] if arguments.device.type == "cpu" else ["llguidance"]
    names = ["writing", "strictserve", *peers]
    schemas = {
        "json_object": None,
        "schema": order_schema(False),
        "unique items, free keys": order_schema(True),
    }
    table = []
    for rows in arguments.rows:
        logits = torch.empty((rows, engines.vocabulary.size), device=arguments.device)
        for kind, schema in schemas.items():
            times = measure(engines, names, schema, logits)
            ours = times["strictserve"]
            comparisons = [ours / times["writing"], min(times[peer] for peer in peers) / ours]
            table.append(
                [
                    kind,
                    rows,
                    *(f"{times[n]:.3g}" for n in names),
                    *(f"{c:.1f}x" for c in comparisons),
                ]
            )
    print_table(
        ["ms a step", "rows", *names, "ours over writing", "the faster peer over ours"], table
    )


if __name__ == "__main__":
    main()
