"""Keeps vLLM's real asynchronous scheduler full of requests, patched or stock, and times it."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from itertools import count, cycle
from random import Random
from typing import Any

import torch
from vllm import SamplingParams
from vllm.config import CacheConfig, DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.config.speculative import SpeculativeConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as layouts
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.request import Request
from vllm.v1.serial_utils import MsgpackEncoder
from vllm.v1.structured_output import StructuredOutputManager

from benchmarks.host_time.documents import GRAMMAR_PLACEHOLDER, Document
from benchmarks.host_time.runner import ScriptedRunner
from benchmarks.host_time.simulation import CudaGraph, EngineKind, StepCost
from benchmarks.servers import SMALL_MODEL
from benchmarks.step_loop import StepLoop
from processors import Vocabulary
from processors.alteration.conflicts import ruled_nodes
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.structure import OutputStructure
from processors.vllm import setup
from processors.vllm.grammar_store import BoundGrammar, GrammarStore, load_vocabulary
from processors.vllm.jump_policy import add_graph_sizes_for_jumps

TOKENIZER, VOCABULARY_SIZE = "ibm-granite/granite-4.0-350m", 100_352
CONTEXT_TOKENS, BLOCK_TOKENS, KV_BLOCKS, MAX_BATCHED_TOKENS = 18_432, 16, 20_000, 8192
OWN_PROMPT_TOKENS = 32  # The rest of a prompt is shared, and comes from the prefix cache.
BUDGET_TOKENS = 2000
RAMP_STEPS = 32  # The first requests arrive over this many steps, so that they are out of phase.


@cache
def base_config() -> VllmConfig:
    sizes = {"vocab_size": VOCABULARY_SIZE, "max_position_embeddings": CONTEXT_TOKENS}
    model = ModelConfig(
        SMALL_MODEL, tokenizer=TOKENIZER, max_model_len=CONTEXT_TOKENS, hf_overrides=sizes
    )
    # The model's own would name another tokenizer's end token.
    model.try_get_generation_config = dict
    init_none_hash(sha256)
    return VllmConfig(
        model_config=model,
        scheduler_config=SchedulerConfig(max_model_len=CONTEXT_TOKENS, is_encoder_decoder=False),
        cache_config=CacheConfig(block_size=BLOCK_TOKENS),
        device_config=DeviceConfig("cpu"),
    )


@cache
def vocabulary() -> Vocabulary:
    return load_vocabulary(base_config().model_config)


def _config(rows: int, drafts: int) -> VllmConfig:
    """A config as on a GPU. Stock gets our larger CUDA graphs too, which it would not capture."""
    config = deepcopy(base_config())
    limits, memory = config.scheduler_config, config.cache_config
    limits.async_scheduling, limits.max_num_seqs = True, rows
    limits.max_num_batched_tokens = limits.max_num_scheduled_tokens = MAX_BATCHED_TOKENS
    memory.block_size, memory.num_gpu_blocks, memory.enable_prefix_caching = (
        BLOCK_TOKENS,
        KV_BLOCKS,
        True,
    )
    config.compilation_config.cudagraph_capture_sizes = [min(2 * rows * (1 + drafts), 512)]
    add_graph_sizes_for_jumps(config)
    if drafts:
        config.speculative_config = SpeculativeConfig(
            method="ngram", num_speculative_tokens=drafts, prompt_lookup_max=2
        )
    return config


class TimedEngine:
    def __init__(
        self, kind: EngineKind, documents: list[Document], rows: int, prompt: int, drafts: int
    ) -> None:
        config = _config(rows, drafts)
        self._kind, self._rows, self._drafts, is_ours = kind, rows, drafts, kind == "ours"
        self._max_graph_tokens = config.compilation_config.cudagraph_capture_sizes[-1]
        self._manager, self._grammars = StructuredOutputManager(config), GrammarStore(vocabulary())
        spec = layouts.FullAttentionSpec(
            block_size=BLOCK_TOKENS, num_kv_heads=1, head_size=1, dtype=torch.float32
        )
        arguments = {
            "vllm_config": config,
            "kv_cache_config": layouts.KVCacheConfig(
                KV_BLOCKS, [], [layouts.KVCacheGroupSpec(["full"], spec)]
            ),
            "structured_output_manager": self._manager,
            "block_size": BLOCK_TOKENS,
            "hash_block_size": BLOCK_TOKENS,
        }
        self._scheduler: Any = (
            setup.with_our_mixins(AsyncScheduler)(grammars=self._grammars, **arguments)
            if is_ours
            else AsyncScheduler(**arguments)
        )
        self._runner = ScriptedRunner(config, is_ours, vocabulary().end_tokens[0], self._timed)
        self._loop = StepLoop(self._scheduler, self._runner, self._timed)
        self._encoder = MsgpackEncoder()
        self._random, self._numbers, self._steps = Random(1), count(), 0
        self._documents = cycle(self._random.sample(documents, len(documents)))
        self._handles: dict[bytes, str] = {}
        self._hasher = get_request_block_hasher(BLOCK_TOKENS, sha256)
        self._shared_prompt = self._random_tokens(prompt - OWN_PROMPT_TOKENS)
        params = SamplingParams(max_tokens=1)
        self._shared_hashes = Request(
            "", self._shared_prompt, params, None, block_hasher=self._hasher
        ).block_hashes
        self._loop_seconds = self._pool_seconds = 0.0

    def step(self) -> StepCost:
        self._loop_seconds = self._pool_seconds = 0.0
        self._steps += 1
        wanted = self._rows * min(self._steps, RAMP_STEPS) // RAMP_STEPS
        for _ in range(wanted - len(self._scheduler.requests)):
            self._add(next(self._documents))
        tokens, ends = 0, vocabulary().end_tokens
        for outputs in self._loop.step():
            # Another thread of the engine core does this, but it holds the GIL.
            with self._timed():
                self._encoder.encode(outputs)
            for output in outputs.outputs:
                assert not output.finished or output.finish_reason.name == "STOP"
                tokens += sum(token not in ends for token in output.new_token_ids)
        step = self._runner.step
        fed_tokens, rows = step.total_num_scheduled_tokens, len(step.num_scheduled_tokens)
        is_uniform = set(step.num_scheduled_tokens.values()) == {1 + self._drafts}
        graph: CudaGraph = "full" if is_uniform else "piecewise"
        return StepCost(
            loop_seconds=self._loop_seconds,
            pool_seconds=self._pool_seconds,
            tokens=tokens,
            extra_tokens=fed_tokens - rows,
            graph="none" if fed_tokens > self._max_graph_tokens else graph,
            bytes_sent=self._runner.bytes_sent,
        )

    @contextmanager
    def _timed(self) -> Iterator[None]:
        this_thread, all_threads = time.thread_time(), time.process_time()
        yield
        all_threads, this_thread = (
            time.process_time() - all_threads,
            time.thread_time() - this_thread,
        )
        self._loop_seconds += this_thread
        self._pool_seconds += max(all_threads - this_thread, 0)

    def _add(self, document: Document) -> None:
        """Adds a request. No engine is timed for hashing the prompt or compiling the schema."""
        name = f"request{next(self._numbers)}-0-0"
        self._runner.replies[name] = document.tokens
        params = SamplingParams(max_tokens=BUDGET_TOKENS)
        if self._kind == "ours":
            params.extra_args = {EXTRA_ARGS_KEY: self._reply_params(name, document)}
        elif self._kind == "stock":
            params.structured_outputs = StructuredOutputsParams(**document.stock_params)
            params.structured_outputs._backend = "xgrammar"
        params.update_from_generation_config({}, vocabulary().end_tokens[0])
        request = Request(
            name, self._shared_prompt + self._random_tokens(OWN_PROMPT_TOKENS), params, None
        )
        request.block_hashes, request._block_hasher = self._shared_hashes[:], self._hasher
        request.update_block_hashes()
        if self._kind == "stock":
            self._manager.grammar_init(request)
            request.structured_output_request._grammar.result()
        with self._timed():
            self._scheduler.add_request(request)

    def _reply_params(self, name: str, document: Document) -> ReplyParams:
        handle = self._handles.get(document.grammar)
        if handle is None:
            handle = self._handles[document.grammar] = name
            self._grammars.load(handle, document.grammar).result()
        if document.binding:
            pickled, handle = (
                pickle.dumps(BoundGrammar(handle, pickle.dumps(document.binding))),
                "bound",
            )
            # Binding runs on another thread, but it holds the GIL, so it counts as the loop's time.
            started = time.process_time()
            self._grammars.load(handle, pickled).result()
            self._loop_seconds += time.process_time() - started
        segments = tuple(
            each._replace(text=handle) if each.text == GRAMMAR_PLACEHOLDER else each
            for each in document.structure.segments
        )
        return ReplyParams(
            name,
            OutputStructure(segments, document.structure.first),
            may_jump=True,
            output=document.forced_start,
            wants_reports=len(segments) > 1,
            watches_rules=ruled_nodes(self._grammars.lookup(handle).grammar).has_any_rule,
        )

    def _random_tokens(self, count: int) -> list[int]:
        return self._random.choices(range(300, 90_000), k=count)
