"""Counts a document's engine steps under each of vLLM's schedulers. A GPU would take as many."""

import argparse
import json
import os
import pickle
import secrets
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any, NamedTuple

from benchmarks import servers
from benchmarks.common import print_table
from benchmarks.load import DOCUMENT_BUDGET_TOKENS
from benchmarks.workloads import WORKLOADS, Workload
from deployments.local import local_environment
from processors import compile_schema
from processors.alteration.conflicts import ruled_nodes
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.request_state import RequestGrammarState
from processors.reply.structure import document_structure


class Reply(NamedTuple):
    tokens: list[int]
    steps: int


class SteppedEngine:
    """vLLM's engine core in this process, with our processor and scheduler."""

    def __init__(self, is_async: bool) -> None:
        from vllm import EngineArgs
        from vllm.tokenizers import cached_tokenizer_from_config
        from vllm.v1.engine.core import EngineCore
        from vllm.v1.executor import Executor

        from benchmarks.asynchronous import make_asynchronous
        from processors.vllm import setup

        config = EngineArgs(model=servers.SMALL_MODEL, **servers.CPU_ENGINE).create_engine_config()
        setup.attach(make_asynchronous(config) if is_async else config)
        self.core = EngineCore(config, Executor.get_class(config), False)
        self._tokenizer = cached_tokenizer_from_config(config.model_config)
        self._grammars = self.core.scheduler.grammars
        self.core.collective_rpc("patch_runner")

    def replies(self, workload: Workload, count: int, may_jump: bool) -> list[Reply]:
        """Runs one batch, and counts for each reply the steps in which it was scheduled."""
        names = [
            self._add(workload, workload.case(Random(seed)).prompt, may_jump)
            for seed in range(count)
        ]
        tokens: dict[str, list[int]] = {name: [] for name in names}
        steps = dict.fromkeys(names, 0)
        scheduler = self.core.scheduler

        def schedule_and_count(*arguments: Any) -> Any:
            step = type(scheduler).schedule(scheduler, *arguments)
            for name in step.num_scheduled_tokens:
                steps[name] += 1
            return step

        scheduler.schedule = schedule_and_count
        while scheduler.has_requests() or self.core.batch_queue:
            outputs, _ = self.core.step_fn()
            for batch in (outputs or {}).values():
                for output in batch.outputs:
                    tokens[output.request_id] += output.new_token_ids
        return [Reply(tokens[name], steps[name]) for name in names]

    def _add(self, workload: Workload, text: str, may_jump: bool) -> str:
        from vllm import SamplingParams
        from vllm.v1.request import Request

        name, key = secrets.token_hex(8), json.dumps(workload.schema)
        constraint = compile_schema(workload.schema, self._grammars.vocabulary)
        self._grammars.load(key, pickle.dumps(constraint.grammar)).result()
        is_watched = ruled_nodes(constraint.grammar).has_any_rule
        reply = ReplyParams(
            name, document_structure(key), may_jump=may_jump, watches_rules=is_watched
        )
        if may_jump:
            opening = RequestGrammarState(reply, self._grammars.lookup, self._grammars.vocabulary)
            opening.run_ahead(DOCUMENT_BUDGET_TOKENS)
            reply = reply._replace(output=tuple(opening.tokens))
        prompt = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False
        )
        params = SamplingParams(
            temperature=0, max_tokens=DOCUMENT_BUDGET_TOKENS, extra_args={EXTRA_ARGS_KEY: reply}
        )
        hasher = self.core.request_block_hasher
        self.core.add_request(Request(name, prompt, params, None, block_hasher=hasher))
        return name


def run_workloads(is_async: bool, count: int) -> list[list[list[Reply]]]:
    """Runs two batches of each workload: one without jumps, and one with."""
    engine = SteppedEngine(is_async)
    return [[engine.replies(each, count, jumps) for jumps in (False, True)] for each in WORKLOADS]


def measure(count: int) -> None:
    # vLLM can start only once in a process.
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        by_scheduler = list(pool.map(run_workloads, (False, True), (count, count)))
    rows = []
    for workload, synchronous, asynchronous in zip(WORKLOADS, *by_scheduler, strict=True):
        batches = synchronous + asynchronous
        cases = zip(*batches, strict=True)
        same = sum(all(each.tokens == case[0].tokens for each in case) for case in cases)
        steps = [f"{mean(reply.steps for reply in batch):.1f}" for batch in batches]
        rows.append([workload.name, *steps, f"{same} of {count}"])
    modes = [f"{kind}, {way}" for kind in ("sync", "async") for way in ("plain", "jumps")]
    print_table(["steps a document", *modes, "same tokens in all four"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=8, help="of each workload")
    count = parser.parse_args().documents
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(local_environment(Path(home)) | servers.QUICK_START)
        os.environ.update(VLLM_CPU_KVCACHE_SPACE="1", VLLM_LOGGING_LEVEL="ERROR")
        # Otherwise both engines would be pinned to the first core.
        os.environ.update(VLLM_CPU_OMP_THREADS_BIND="nobind")
        measure(count)


if __name__ == "__main__":
    main()
