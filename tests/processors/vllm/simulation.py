"""vLLM's real schedulers and our real V2 processor, around a scripted model with no weights.

The runner keeps a model of the cache, and checks every read of it against the tokens it was sent.
"""

import os
import pickle
from collections import Counter, deque
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from vllm import SamplingParams
from vllm.config import CacheConfig, DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.config.speculative import SpeculativeConfig
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as layouts
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from benchmarks.servers import SMALL_MODEL
from processors import compile_schema
from processors.batch.params import ARGUMENT, ReplyParams
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import document_structure
from processors.vllm import setup, v2
from processors.vllm.loading import store_of_this_process

BLOCK, WINDOW, CONTEXT = 4, 10, 512
NEVER_ALLOWED = 1  # a control token, which the model prefers to all others in a document


@cache
def base_config():
    model = ModelConfig(SMALL_MODEL, max_model_len=CONTEXT, dtype="float32")
    scheduler = SchedulerConfig(max_model_len=CONTEXT, is_encoder_decoder=False)
    return VllmConfig(
        model_config=model,
        scheduler_config=scheduler,
        cache_config=CacheConfig(block_size=BLOCK),
        device_config=DeviceConfig("cpu"),
    )


def store():
    return store_of_this_process(base_config().model_config)


def _group(kind, is_cached):
    attention = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    state = {"block_size": BLOCK if is_cached else CONTEXT, "shapes": ((1,),)}
    state["dtypes"] = (torch.float32,)
    if hasattr(layouts, "KVCacheGroupSpec"):  # older releases
        mode = "align" if is_cached else "none"
        specs = {
            "full": layouts.FullAttentionSpec(**attention),
            "window": layouts.SlidingWindowSpec(**attention, sliding_window=WINDOW),
            "mamba": layouts.MambaSpec(**state, mamba_cache_mode=mode),
        }
        return layouts.KVCacheGroupSpec([kind], specs[kind])
    policies = {
        "full": managers.FullAttentionManager.config(),
        "window": managers.SlidingWindowManager.config(sliding_window=WINDOW),
        "mamba": managers.MambaManager.config(enable_prefix_caching=is_cached),
    }
    spec = layouts.MambaSpec(**state) if kind == "mamba" else layouts.AttentionSpec(**attention)
    return layouts.KVCacheGroup({kind: spec}, policies[kind], spec.block_size)


@dataclass
class Job:
    """One sequence. The model wants to write `wish`, and then an end token."""

    name: str
    prompt: list
    wish: list
    reply: ReplyParams | None = None
    max_tokens: int = 200
    priority: int = 0
    output: list = field(default_factory=list)
    last: object = None  # the engine's last output for it
    steps: int = 0
    finished_at: int | None = None

    def wants(self, index):
        return self.wish[index] if index < len(self.wish) else store().vocabulary.end_tokens[0]


def document_job(name, prompt, schema, text, may_jump=True):
    """Its wish is `text` in the longest tokens that the masks allow, as far as they allow it."""
    grammars, key = store(), repr(schema)
    constraint = compile_schema(schema, grammars.vocabulary)
    grammars.load(key, pickle.dumps(constraint.grammar))
    assert grammars.state(key, 60) == "ready"
    vocabulary, matcher, rest = (
        grammars.vocabulary,
        constraint.start(lone_brackets=False),
        text.encode(),
    )
    wish = []
    while not matcher.is_over:
        allowed = matcher.allowed()
        fitting = [token for token in vocabulary.prefixes(rest) if allowed[token]]
        wish.append(fitting[-1] if fitting else int(allowed.argmax()))
        rest = rest.removeprefix(vocabulary.tokens[wish[-1]])
        matcher.advance(wish[-1])
    structure, opening = document_structure(key), []
    follower = ReplyMatcher(structure, {key: constraint}, vocabulary)
    while may_jump and (forced := follower.forced()):
        opening.append(forced[0])
        follower.advance(forced[0])
    reply = ReplyParams(name, structure, may_jump, tuple(opening))
    return Job(name, prompt, wish, reply)


class Runner:
    """Keeps what vLLM's V2 runner keeps, from the scheduler's outputs alone."""

    def __init__(self, config, kinds, jobs, drafts):
        slots, self._jobs, self._kinds = config.scheduler_config.max_num_seqs, jobs, kinds
        self._state_block = BLOCK if config.cache_config.enable_prefix_caching else CONTEXT
        self.states = SimpleNamespace(
            device=torch.device("cpu"),
            req_id_to_index={},
            num_speculative_steps=drafts,
            all_token_ids=SimpleNamespace(gpu=torch.zeros((slots, CONTEXT), dtype=torch.int32)),
            total_len=SimpleNamespace(gpu=torch.zeros(slots, dtype=torch.int32)),
            draft_tokens=torch.zeros((slots, drafts), dtype=torch.int64),
            prompt_len=SimpleNamespace(np=np.zeros(slots, int)),
            prefill_len=SimpleNamespace(np=np.zeros(slots, int)),
        )
        self.processor = v2.JsonLogitsProcessor(config, self.states)
        self.fed_twice = self.preemptions = self.accepted_drafts = self.rejected_drafts = 0
        self._free, self._held, self._fed = list(range(slots)), {}, {}
        self._memory, self._random = {}, Random(0)

    def execute(self, step):
        self._update(step)
        self.processor.before_forward(self.states, step)
        names = list(step.num_scheduled_tokens)
        inputs = {name: self._inputs(name, step) for name in names}
        for access in (self._write, self._read):  # a step may share blocks that it is filling
            for name in names:
                access(self._held[name], *inputs[name])
        choices = self._sample(names, inputs, step) if names else []
        sampled = [self._commit(n, *inputs[n], c) for n, c in zip(names, choices, strict=True)]
        indices = {"req_id_to_index": {name: index for index, name in enumerate(names)}}
        known = indices if "req_id_to_index" in ModelRunnerOutput.__annotations__ else {}
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, **known)

    def _update(self, step):
        states = self.states
        self.preemptions += len(step.preempted_req_ids)
        for name in step.finished_req_ids | step.preempted_req_ids:
            self._remove(name)
            self._fed.pop(name, None)
        for new in step.scheduled_new_reqs:
            self._remove(new.req_id)
            slot = states.req_id_to_index[new.req_id] = self._free.pop()
            self._held[new.req_id] = held = SimpleNamespace(
                slot=slot,
                tokens=list(new.prefill_token_ids),
                computed=new.num_computed_tokens,
                blocks=deepcopy(new.block_ids),
            )
            states.prompt_len.np[slot] = len(new.prompt_token_ids)
            states.prefill_len.np[slot] = len(held.tokens)
            self._publish(held)
            self.processor.add_request(slot, new.sampling_params)
        cached = step.scheduled_cached_reqs
        for name, more in zip(cached.req_ids, cached.new_block_ids, strict=True):
            for blocks, added in zip(self._held[name].blocks, more or (), strict=False):
                blocks += added

    def _remove(self, name):
        if self._held.pop(name, None):
            self._free.append(self.states.req_id_to_index.pop(name))

    def _publish(self, held):
        self.states.all_token_ids.gpu[held.slot, : len(held.tokens)] = torch.tensor(held.tokens)
        self.states.total_len.gpu[held.slot] = len(held.tokens)

    def _inputs(self, name, step):
        """The whole sequence up to the end of this step, and how many of its tokens are drafts."""
        held, count = self._held[name], len(step.scheduled_spec_decode_tokens.get(name, ()))
        end = held.computed + step.num_scheduled_tokens[name] - count
        assert end <= len(held.tokens), "the runner was asked to feed a token that it never got"
        return held.tokens[:end] + self.states.draft_tokens[held.slot, :count].tolist(), count

    def _cells(self, held, sequence, first):
        """Where attention keeps each position from `first(kind)` on, and what belongs there."""
        for kind, blocks in zip(self._kinds, held.blocks, strict=True):
            for place in range(first(kind), len(sequence) if kind != "mamba" else 0):
                cell = blocks[place // BLOCK], place % BLOCK
                yield cell, (kind, hash(tuple(sequence[: place + 1])))

    def _write(self, held, sequence, _):
        self._memory.update(self._cells(held, sequence, lambda _: held.computed))
        if "mamba" in self._kinds:
            blocks, size = held.blocks[self._kinds.index("mamba")], self._state_block
            if held.computed:
                before = self._memory[blocks[(held.computed - 1) // size], 0]
                assert before == ("mamba", sequence[: held.computed]), "a wrong recurrent state"
            self._memory[blocks[(len(sequence) - 1) // size], 0] = ("mamba", sequence)

    def _read(self, held, sequence, _):
        def first(kind):
            return max(0, held.computed - WINDOW + 1) if kind == "window" else 0

        for cell, expected in self._cells(held, sequence, first):
            assert self._memory.get(cell) == expected, "the cache holds something else"

    def _sample(self, names, inputs, step):
        """For each request, the greedy choice at its last token and at each draft."""
        counts = [inputs[name][1] + 1 for name in names]
        logits = np.zeros((sum(counts), store().vocabulary.size), np.float32)
        rows = iter(logits)
        for name, count in zip(names, counts, strict=True):
            job, length = self._jobs[name], len(inputs[name][0])
            for index in range(length - count + 1, length + 1):
                row = next(rows)
                row[job.wants(max(0, index - len(job.prompt)))] = 1
                row[NEVER_ALLOWED] = 2 if job.reply else 0
        context = SimpleNamespace(
            idx_mapping_np=np.array([self._held[name].slot for name in names]),
            seq_lens_upper_bound_np=np.array([len(inputs[name][0]) for name in names]),
        )
        masked = self.processor.apply(torch.from_numpy(logits), context)
        choices = iter(masked.numpy().argmax(1).tolist())
        return [[next(choices) for _ in range(count)] for count in counts]

    def _commit(self, name, sequence, drafts, choices):
        held, job, end = self._held[name], self._jobs[name], len(sequence) - drafts
        job.steps += 1
        fed = self._fed.setdefault(name, Counter())
        self.fed_twice += sum(fed[place] for place in range(held.computed, end))
        fed.update(range(held.computed, end))
        if end < len(held.tokens):  # in the middle of a prefill
            held.computed = end
            return []
        was_prefill = (
            held.computed < self.states.prefill_len.np[held.slot]
        )  # its drafts are padding
        accepted = 0
        while not was_prefill and sequence[end + accepted :][:1] == [choices[accepted]]:
            accepted += 1
        self.accepted_drafts += accepted
        self.rejected_drafts += drafts - accepted
        held.computed = end + accepted
        held.tokens += choices[: accepted + 1]
        self._publish(held)
        for place in range(self.states.num_speculative_steps):
            right = job.wants(len(held.tokens) - len(job.prompt) + place)
            wrong = self._random.choice([*job.wish, NEVER_ALLOWED])
            draft = right if self._random.random() < 0.7 else wrong
            self.states.draft_tokens[held.slot, place] = draft
        return choices[: accepted + 1]


class Engine:
    """Steps as vLLM's engine core does: when asynchronous, with two steps in flight."""

    def __init__(
        self,
        is_async,
        kinds=("full",),
        blocks=1000,
        slots=8,
        chunk=256,
        is_cached=True,
        drafts=0,
        policy="fcfs",
    ):
        config = deepcopy(base_config())
        limits, memory = config.scheduler_config, config.cache_config
        limits.policy = policy
        limits.async_scheduling, limits.max_num_seqs = is_async, slots
        limits.max_num_batched_tokens = limits.max_num_scheduled_tokens = chunk
        memory.block_size, memory.num_gpu_blocks = BLOCK, blocks
        memory.enable_prefix_caching = is_cached
        memory.mamba_cache_mode = "align" if is_cached else "none"
        if drafts:
            config.speculative_config = SpeculativeConfig(
                method="ngram", num_speculative_tokens=drafts, prompt_lookup_max=2
            )
        groups = [_group(kind, is_cached) for kind in kinds]
        init_none_hash(sha256)
        with patch.dict(os.environ, VLLM_USE_V2_MODEL_RUNNER="1"):
            setup.attach(config)
            self.scheduler = limits.get_scheduler_cls()(
                vllm_config=config,
                kv_cache_config=layouts.KVCacheConfig(blocks, [], groups),
                structured_output_manager=StructuredOutputManager(config),
                block_size=BLOCK if is_cached or "mamba" not in kinds else CONTEXT,
                hash_block_size=BLOCK,
            )
        self.jobs, self.clock = {}, 0
        self.runner = Runner(config, kinds, self.jobs, drafts)
        self._hasher = get_request_block_hasher(BLOCK, sha256) if is_cached else None
        self._in_flight, self._is_async, self._drafts = deque(), is_async, drafts

    def add(self, job):
        extra_args = {ARGUMENT: job.reply} if job.reply else None
        params = SamplingParams(max_tokens=job.max_tokens, extra_args=extra_args)
        params.update_from_generation_config({}, store().vocabulary.end_tokens[0])
        self.jobs[job.name] = job
        self.scheduler.add_request(
            Request(
                job.name,
                list(job.prompt),
                params,
                None,
                priority=job.priority,
                block_hasher=self._hasher,
            )
        )
        return job

    def abort(self, job):
        self.scheduler.finish_requests(job.name, RequestStatus.FINISHED_ABORTED)

    def step(self):
        self.clock += 1
        step = self.scheduler.schedule()
        self._in_flight.append((step, self.runner.execute(step)))
        if len(self._in_flight) <= self._is_async:
            return
        step, result = self._in_flight.popleft()
        for outputs in self.scheduler.update_from_output(step, result).values():
            for output in outputs.outputs:
                job = self.jobs[output.request_id]
                job.output += output.new_token_ids
                job.last, job.finished_at = output, self.clock if output.finished else None
        if self._drafts and not self._is_async:  # the scheduler is told only how many there are
            unknown = [[-1] * self._drafts for _ in result.req_ids]
            self.scheduler.update_draft_token_ids(DraftTokenIds(result.req_ids, unknown))

    def run(self):
        while self.scheduler.has_requests():
            assert self.clock < 5000, "a request is stuck"
            self.step()

    @property
    def held_blocks(self):
        pool = self.scheduler.kv_cache_manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()  # one is vLLM's own
