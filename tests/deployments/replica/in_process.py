"""A replica's own code in this process, with a stand-in for vLLM."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from random import Random
from types import SimpleNamespace

from vllm.renderers.registry import RENDERER_REGISTRY

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.events import Transcript
from deployments.protocol.requests import Format, GrammarSpec, ReplicaRequest, Sampling
from deployments.replica.engine.adapters import Adapters
from deployments.replica.engine.engine import Engine
from deployments.replica.engine.heartbeat import EngineHeartbeat
from processors import Vocabulary
from processors.reply.params import EXTRA_ARGS_KEY
from processors.reply.request_state import RequestGrammarState
from processors.reply.tokens import ReplyUpdate, SampledToken
from processors.vllm.grammar_store import GrammarStore
from tests.abridged import abridged_tokenizer
from tests.deployments.replica.rendering import _config, generation_of

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@cache
def parts():
    tokenizer = abridged_tokenizer()
    renderer = RENDERER_REGISTRY.load_renderer("hf", _config(), tokenizer)
    return renderer, Vocabulary.from_tokenizer(tokenizer)


class RandomEngine(Engine):
    """Our own code on both sides of vLLM, which is replaced by random draws from the masks."""

    def __init__(self, settings):
        renderer, self.vocabulary = parts()
        self.llm = SimpleNamespace(renderer=renderer, generate=self._sample)
        self.config, self.heartbeat, self.adapters = (
            _config(),
            EngineHeartbeat(),
            Adapters(settings),
        )
        self.store, self._updates = GrammarStore(self.vocabulary), {}
        self.loads, self.replies = [], []

    async def load_grammar(self, handle, pickled, unload):
        self.loads.append(pickled)
        return await asyncio.wrap_future(self.store.load(handle, pickled, unload))

    async def _sample(self, prompt, params, name, **_):
        reply, random = params.extra_args[EXTRA_ARGS_KEY], Random(params.seed)
        self.replies.append(reply)
        state, sent = RequestGrammarState(reply, self.store.lookup, self.vocabulary), 0
        while not state.is_over and (length := len(state.tokens)) < params.max_tokens:
            await asyncio.sleep(0)
            (mask,) = state.with_bans(state.masks(length), length, ())
            token = random.choice([t for t in range(self.vocabulary.size) if mask.allows(t)])
            state.follow(length, [token])
            reported = [SampledToken(token, state.reports[length])] if reply.wants_reports else []
            self._receive_updates({name: ReplyUpdate(reported, 0, state.exceeded_limit)})
            reason = "stop" if state.is_over else None
            sample = SimpleNamespace(token_ids=state.tokens[sent:], finish_reason=reason)
            sent = len(state.tokens)
            yield SimpleNamespace(outputs=[sample], num_cached_tokens=0)


def request_for(format=None, text="Hi", budget=8, n=1, on_length="error", **sampling):
    generation = replace(generation_of(text, budget), n=n, sampling=Sampling(seed=0, **sampling))
    if format is None:
        return ReplicaRequest(generation, on_length, False, None, None)
    format = format if isinstance(format, Format) else Format("schema", json.dumps(format), "")
    compiled = compile_spec("key", GrammarSpec(format, "spaced", False))
    return ReplicaRequest(generation, on_length, False, "key", None, (compiled,))


async def complete(model, request):
    transcript = Transcript(request.generation.choices)
    async with aclosing(model.generate(request)) as batches:
        async for events in batches:
            for event in events:
                transcript.add(event)
    return transcript.choices
