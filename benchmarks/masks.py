"""Times computing a row's mask, and applying a batch's masks, on 131,072 tokens."""

import argparse
import json
import time
from collections.abc import Callable
from random import Random
from statistics import median
from typing import Any

import llguidance.hf
import llguidance.torch
import numpy as np
import torch
from llguidance import LLMatcher

from benchmarks.common import print_table, tekken
from benchmarks.workloads import order, order_schema
from processors import Constraint, Vocabulary, compile_object, compile_schema
from processors.masking.device import DeviceMasker
from processors.masking.step_masks import BatchShape, MaskIdAllocator

Follow = Callable[[list[int]], None]  # It computes the mask before each of a document's tokens.
ROUNDS, DOCUMENTS_PER_ROUND = 9, 20
SCHEMAS = {
    "json_object": None,
    "schema": order_schema(False),
    "unique items, free keys": order_schema(True),
}


class Engines:
    """Has a method for each engine, which compiles a schema. The peers get no `uniqueItems`."""

    def __init__(self) -> None:
        self._tokenizer = tekken()
        self.vocabulary = Vocabulary.from_tokenizer(self._tokenizer)

    def document(self, random: Random) -> list[int]:
        return self.vocabulary.encode(json.dumps(order(random)))

    def constraint(self, schema: Any) -> Constraint:
        return (
            compile_schema(schema, self.vocabulary) if schema else compile_object(self.vocabulary)
        )

    def strictserve(self, schema: Any) -> Follow:
        constraint, mask = self.constraint(schema), np.empty(self.vocabulary.mask_words, np.uint32)

        def follow(tokens: list[int]) -> None:
            matcher = constraint.start()
            for token in tokens:
                matcher.fill(mask)
                matcher.advance(token)

        return follow

    def llguidance(self, schema: Any) -> Follow:
        grammar = LLMatcher.grammar_from_json_schema(_for_peers(schema))
        prototype = LLMatcher(llguidance.hf.from_tokenizer(self._tokenizer), grammar)
        mask = np.empty(self.vocabulary.mask_words, np.uint32)
        address = mask.ctypes.data

        def follow(tokens: list[int]) -> None:
            matcher = prototype.deep_copy()
            for token in tokens:
                matcher.unsafe_compute_mask_ptr(address, mask.nbytes)
                matcher.consume_token(token)
            assert matcher.is_accepting()

        return follow

    def xgrammar(self, schema: Any) -> Follow:
        import xgrammar

        info = xgrammar.TokenizerInfo.from_huggingface(self._tokenizer)
        grammar = xgrammar.GrammarCompiler(info).compile_json_schema(_for_peers(schema))
        mask = xgrammar.allocate_token_bitmask(1, self.vocabulary.size)

        def follow(tokens: list[int]) -> None:
            matcher = xgrammar.GrammarMatcher(grammar)
            for token in tokens:
                matcher.fill_next_token_bitmask(mask)
                matcher.accept_token(token)
            assert matcher.is_completed()

        return follow


def _for_peers(schema: Any) -> str:
    return json.dumps(schema or {"type": "object"}).replace(', "uniqueItems": true', "")


def microseconds_per_token(follow: Follow, documents: list[list[int]]) -> float:
    started = time.thread_time()
    for tokens in documents:
        follow(tokens)
    return 1e6 * (time.thread_time() - started) / sum(map(len, documents))


def time_computing(engines: Engines) -> None:
    """Each round has new documents, on which the engines take turns. The first is a warm-up."""
    table, random = [], Random(0)
    makers = engines.strictserve, engines.llguidance, engines.xgrammar
    for kind, schema in SCHEMAS.items():
        follows, rounds = [make(schema) for make in makers], []
        for _ in range(1 + ROUNDS):
            documents = [engines.document(random) for _ in range(DOCUMENTS_PER_ROUND)]
            rounds.append([microseconds_per_token(follow, documents) for follow in follows])
        times = [median(column) for column in zip(*rounds[1:], strict=True)]
        table.append([kind, *(f"{each:.1f}" for each in times), f"{times[0] / times[2]:.2f}"])
    print_table(
        ["µs a token", "strictserve", "llguidance", "xgrammar", "ours over xgrammar"], table
    )


def kernels(engines: Engines, logits: torch.Tensor) -> dict[str, Callable[[], object]]:
    """Functions that upload what a step would, and mask `logits`. Each row has its own mask."""
    import xgrammar

    rows, device, random = len(logits), logits.device, Random(0)
    constraint, masks = engines.constraint(SCHEMAS["schema"]), []
    packed = xgrammar.allocate_token_bitmask(rows, engines.vocabulary.size)
    for row in packed.numpy().view(np.uint32):
        matcher, tokens = constraint.start(), engines.document(random)
        for token in tokens[: random.randrange(len(tokens))]:
            matcher.advance(token)
        matcher.fill(row)
        masks.append([matcher.mask()])
    shape = BatchShape(rows, 1, engines.vocabulary.size)
    mask_ids, masker = MaskIdAllocator(shape), DeviceMasker(shape, device)
    slots = {str(row): row for row in range(rows)}
    row_slots = torch.arange(rows, device=device)
    offsets = torch.zeros_like(row_slots)

    def ours(measured: list[int]) -> None:
        masker.begin_step(mask_ids.encode(list(slots), masks, measured), slots)
        masker.apply(logits, row_slots, offsets)

    by_name: dict[str, Callable[[], object]] = {
        "writing": lambda: logits.fill_(-torch.inf),
        "strictserve": lambda: ours([]),
        "measuring every row": lambda: ours(list(range(rows))),
        "xgrammar": lambda: xgrammar.apply_token_bitmask_inplace(logits, packed.to(device)),
    }
    if logits.is_cuda:  # On a CPU, vLLM applies llguidance's masks with xgrammar's kernel.
        apply = llguidance.torch.apply_token_bitmask_inplace
        by_name["llguidance"] = lambda: apply(logits, packed.to(device))
    return by_name


def kernel_ms(kernel: Callable[[], object], logits: torch.Tensor) -> float:
    wait = torch.cuda.synchronize if logits.is_cuda else lambda: None
    logits.zero_()
    wait()
    started = time.perf_counter()
    kernel()
    wait()
    return 1000 * (time.perf_counter() - started)


def time_applying(engines: Engines, device: torch.device, row_counts: list[int]) -> None:
    table = []
    for rows in row_counts:
        logits = torch.empty((rows, engines.vocabulary.size), device=device)
        named = kernels(engines, logits)
        rounds = [[kernel_ms(k, logits) for k in named.values()] for _ in range(1 + ROUNDS)]
        table.append([rows, *(f"{median(each):.3g}" for each in zip(*rounds[1:], strict=True))])
    print_table(["ms a step, by rows", *named], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 64, 256])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engines = Engines()
    time_computing(engines)
    time_applying(engines, arguments.device, arguments.rows)


if __name__ == "__main__":
    main()
