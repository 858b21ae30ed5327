"""vLLM's real schedulers, and our V2 processor and patches, around a scripted model.

The runner keeps a model of the cache, and checks every read of it against the tokens it was sent.
"""

import os
import pickle
from collections import Counter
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
from benchmarks.step_loop import StepLoop
from processors import compile_schema
from processors.reply.matcher import ReplyMatcher
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.structure import document_structure
from processors.vllm import patches, setup
from processors.vllm.grammar_store import GrammarStore, load_vocabulary
from processors.vllm.logits_processor_v2 import MaskLogitsProcessorV2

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


@cache
def store():
    return GrammarStore(load_vocabulary(base_config().model_config))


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
    reported: list = field(default_factory=list)
    skipped_steps: int = 0
    steps: int = 0
    finished_at: int | None = None

    def wants(self, index):
        return self.wish[index] if index < len(self.wish) else store().vocabulary.end_tokens[0]


def document_job(name, prompt, schema, text, may_jump=True):
    """Its wish is `text` in the longest tokens that the masks allow, as far as they allow it."""
    grammars, key = store(), repr(schema)
    constraint = compile_schema(schema, grammars.vocabulary)
    assert grammars.load(key, pickle.dumps(constraint.grammar)).result(60)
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


class _HostTensor:
    """Like vLLM's `UvaBackedTensor`, whose device sees a write only after a copy."""

    def __init__(self, size):
        self.np = np.zeros(size, int)
        self.copy_to_uva()

    def copy_to_uva(self):
        self.gpu = self.np.copy()


class Runner:
    """Keeps what vLLM's V2 runner keeps, from the scheduler's outputs alone."""

    batch_sharder = None

    def __init__(self, config, kinds, jobs, drafts):
        slots, self._jobs, self._kinds = config.scheduler_config.max_num_seqs, jobs, kinds
        self._state_block = BLOCK if config.cache_config.enable_prefix_caching else CONTEXT
        self.req_states = SimpleNamespace(
            device=torch.device("cpu"),
            req_id_to_index={},
            num_speculative_steps=drafts,
            all_token_ids=SimpleNamespace(gpu=torch.zeros((slots, CONTEXT), dtype=torch.int32)),
            total_len=SimpleNamespace(gpu=torch.zeros(slots, dtype=torch.int32)),
            num_computed_tokens=SimpleNamespace(gpu=torch.zeros(slots, dtype=torch.int32)),
            draft_tokens=torch.zeros((slots, drafts), dtype=torch.int64),
            prefill_len=_HostTensor(slots),
        )
        self.processor = MaskLogitsProcessorV2(config, self.req_states)
        counts = torch.zeros((slots, store().vocabulary.size), dtype=torch.int32)
        penalties = SimpleNamespace(use_penalty=np.ones(slots, bool), output_bin_counts=counts)
        self.sampler = SimpleNamespace(
            logits_processors=[self.processor], penalties_state=penalties
        )
        self.model_state = SimpleNamespace(rope_state=None)
        self.fed_twice = self.preemptions = self.accepted_drafts = self.rejected_drafts = 0
        self.steps = []  # each as the workers were sent it, with its masks
        self._free, self._blocks, self._fed = list(range(slots)), {}, {}
        self._memory, self._random = {}, Random(0)
        self._inputs, self._drafts = {}, DraftTokenIds([], [])
        patches.patch_v2_runner(self)

    def execute_model(self, step):
        step = pickle.loads(pickle.dumps(step))
        self.steps.append(step)
        self.preemptions += len(step.preempted_req_ids)
        for name in step.finished_req_ids | step.preempted_req_ids:
            if self._blocks.pop(name, None):
                self._free.append(self.req_states.req_id_to_index.pop(name))
            self._fed.pop(name, None)
        self.add_requests(step)
        cached = step.scheduled_cached_reqs
        for name, more in zip(cached.req_ids, cached.new_block_ids, strict=True):
            for blocks, added in zip(self._blocks[name], more or (), strict=False):
                blocks += added
        self._inputs = {name: self._input_of(name, step) for name in step.num_scheduled_tokens}
        for access in (self._write, self._read):  # a step may share blocks that it is filling
            for held, sequence, _ in self._inputs.values():
                access(held, sequence)

    def add_requests(self, step):
        states = self.req_states
        for new in step.scheduled_new_reqs:
            assert new.req_id not in self._blocks, "a running request was sent again"
            slot = states.req_id_to_index[new.req_id] = self._free.pop()
            self._blocks[new.req_id] = new.block_ids
            states.total_len.gpu[slot] = 0
            self._append(slot, new.prefill_token_ids)
            counts = self.sampler.penalties_state.output_bin_counts[slot]
            counts[:] = self._counts(new.prefill_token_ids[len(new.prompt_token_ids) :])
            states.prefill_len.np[slot] = len(new.prefill_token_ids)
            states.num_computed_tokens.gpu[slot] = new.num_computed_tokens
            is_masked = self.processor.add_request(slot, new.sampling_params)
            assert is_masked == bool(self._jobs[new.req_id].reply)
        if step.scheduled_new_reqs:
            states.prefill_len.copy_to_uva()

    def sample_tokens(self, _):
        names, inputs = list(self._inputs), self._inputs
        choices = self._sample() if names else []
        sampled = [self._commit(n, *inputs[n], c) for n, c in zip(names, choices, strict=True)]
        if names:  # vLLM 0.32 keeps one step's drafts, and only if it is told that they are needed
            drafts = self.req_states.draft_tokens[[held.slot for held, _, _ in inputs.values()]]
            if not self.steps[-1].has_structured_output_requests:
                drafts.fill_(-1)
            self._drafts = DraftTokenIds(names, drafts.tolist())
        indices = {"req_id_to_index": {name: index for index, name in enumerate(names)}}
        known = indices if "req_id_to_index" in ModelRunnerOutput.__annotations__ else {}
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, **known)

    def take_draft_token_ids(self):
        return deepcopy(self._drafts)

    def _append(self, slot, tokens):
        states = self.req_states
        start = int(states.total_len.gpu[slot])
        states.all_token_ids.gpu[slot, start : start + len(tokens)] = torch.tensor(tokens)
        states.total_len.gpu[slot] += len(tokens)

    def _counts(self, tokens):
        counts = np.bincount(np.array(tokens, int), minlength=store().vocabulary.size)
        return torch.from_numpy(counts.astype(np.int32))

    def _input_of(self, name, step):
        """The whole sequence up to the end of this step, and how many of its tokens are drafts."""
        states = self.req_states
        slot, count = (
            states.req_id_to_index[name],
            len(step.scheduled_spec_decode_tokens.get(name, ())),
        )
        held = SimpleNamespace(
            slot=slot,
            tokens=states.all_token_ids.gpu[slot, : states.total_len.gpu[slot]].tolist(),
            computed=int(states.num_computed_tokens.gpu[slot]),
            blocks=self._blocks[name],
        )
        end = held.computed + step.num_scheduled_tokens[name] - count
        assert end <= len(held.tokens), "the runner was asked to feed a token that it never got"
        is_prefill = held.computed < states.prefill_len.gpu[slot]
        assert is_prefill or end == held.computed + 1, "a decode feeds only the last sampled token"
        output = held.tokens[len(self._jobs[name].prompt) :]
        counts = self.sampler.penalties_state.output_bin_counts[slot]
        assert torch.equal(counts, self._counts(output)), "the penalties count other tokens"
        return held, held.tokens[:end] + states.draft_tokens[slot, :count].tolist(), count

    def _cells(self, held, sequence, first):
        """Where attention keeps each position from `first(kind)` on, and what belongs there."""
        for kind, blocks in zip(self._kinds, held.blocks, strict=True):
            for place in range(first(kind), len(sequence) if kind != "mamba" else 0):
                cell = blocks[place // BLOCK], place % BLOCK
                yield cell, (kind, hash(tuple(sequence[: place + 1])))

    def _write(self, held, sequence):
        self._memory.update(self._cells(held, sequence, lambda _: held.computed))
        if "mamba" in self._kinds:
            blocks, size = held.blocks[self._kinds.index("mamba")], self._state_block
            if held.computed:
                before = self._memory[blocks[(held.computed - 1) // size], 0]
                assert before == ("mamba", sequence[: held.computed]), "a wrong recurrent state"
            self._memory[blocks[(len(sequence) - 1) // size], 0] = ("mamba", sequence)

    def _read(self, held, sequence):
        def first(kind):
            return max(0, held.computed - WINDOW + 1) if kind == "window" else 0

        for cell, expected in self._cells(held, sequence, first):
            assert self._memory.get(cell) == expected, "the cache holds something else"

    def _sample(self):
        """For each request, the greedy choice at its last token and at each draft."""
        counts = [drafts + 1 for _, _, drafts in self._inputs.values()]
        logits = np.zeros((sum(counts), store().vocabulary.size), np.float32)
        places = []
        for name, (held, sequence, drafts) in self._inputs.items():
            job = self._jobs[name]
            for offset in range(drafts + 1):
                index = len(sequence) - drafts + offset - len(job.prompt)
                logits[len(places), job.wants(max(0, index))] = 1
                logits[len(places), NEVER_ALLOWED] = 2 if job.reply else 0
                places.append((held.slot, offset))
        slots, offsets = torch.tensor(places).T
        context = SimpleNamespace(expanded_idx_mapping=slots, expanded_local_pos=offsets)
        masked = self.processor.apply(torch.from_numpy(logits), context)
        choices = iter(masked.numpy().argmax(1).tolist())
        return [[next(choices) for _ in range(count)] for count in counts]

    def _commit(self, name, held, sequence, drafts, choices):
        states, job, end = self.req_states, self._jobs[name], len(sequence) - drafts
        job.steps += 1
        fed = self._fed.setdefault(name, Counter())
        self.fed_twice += sum(fed[place] for place in range(held.computed, end))
        fed.update(range(held.computed, end))
        if end < len(held.tokens):  # in the middle of a prefill
            states.num_computed_tokens.gpu[held.slot] = end
            return []
        was_prefill = held.computed < states.prefill_len.gpu[held.slot]  # its drafts are padding
        accepted = 0
        while not was_prefill and sequence[end + accepted :][:1] == [choices[accepted]]:
            accepted += 1
        self.accepted_drafts += accepted
        self.rejected_drafts += drafts - accepted
        sampled = choices[: accepted + 1]
        states.num_computed_tokens.gpu[held.slot] = end + accepted
        self._append(held.slot, sampled)
        for token in sampled:
            self.sampler.penalties_state.output_bin_counts[held.slot, token] += 1
        for place in range(states.num_speculative_steps):
            right = job.wants(len(held.tokens) + len(sampled) - len(job.prompt) + place)
            wrong = self._random.choice([*job.wish, NEVER_ALLOWED])
            states.draft_tokens[held.slot, place] = right if self._random.random() < 0.7 else wrong
        return sampled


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
        graph_tokens=0,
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
        config.compilation_config.cudagraph_capture_sizes = [graph_tokens]
        groups = [_group(kind, is_cached) for kind in kinds]
        init_none_hash(sha256)
        with (
            patch.dict(os.environ, VLLM_USE_V2_MODEL_RUNNER="1"),
            patch.multiple(setup, load_vocabulary=lambda _: None, GrammarStore=lambda _: store()),
        ):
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
        self._loop = StepLoop(self.scheduler, self.runner)

    def add(self, job):
        extra_args = {EXTRA_ARGS_KEY: job.reply} if job.reply else None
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
        for outputs in self._loop.step():
            for output in outputs.outputs:
                job = self.jobs[output.request_id]
                job.output += output.new_token_ids
                job.last, job.finished_at = output, self.clock if output.finished else None
            for name, update in getattr(outputs, "reply_updates", {}).items():
                self.jobs[name].reported += update.tokens
                self.jobs[name].skipped_steps = update.skipped_steps

    def run(self):
        while self.scheduler.has_requests():
            assert self.clock < 5000, "a request is stuck"
            self.step()

    @property
    def held_blocks(self):
        pool = self.scheduler.kv_cache_manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()  # one is vLLM's own
