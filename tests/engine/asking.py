"""Builds requests for a real engine, sends them, and computes what transformers would reply."""

import asyncio
import json
from functools import partial

import torch
from prometheus_client import REGISTRY

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.events import Transcript
from deployments.protocol.requests import (
    Format,
    GenerateRequest,
    GrammarSpec,
    ReplicaRequest,
    Sampling,
)
from processors import compile_object, compile_schema
from processors.reply.backtracker import Backtracker
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import document_structure
from processors.reply.tokens import SampledToken, TokenReport
from tests.driving import BOOLEAN, INTEGER, STRING, array, record, text_of

ANY_OBJECT = {"type": "object"}
SCHEMAS = [
    record(a=STRING | {"maxLength": 12}, ok=BOOLEAN),
    record(b=array({"enum": ["one", "other"]}, uniqueItems=True, minItems=2), n=INTEGER),
    ANY_OBJECT,
]


def request_for(schema, prompt, budget, on_length="close", n=1, **sampling):
    generation = GenerateRequest(
        [prompt], Sampling(**sampling), n, budget, True, "prompt", "max_tokens"
    )
    if schema is None:
        return ReplicaRequest(generation, on_length, False, None, None)
    text = json.dumps(schema)
    format = Format("object", "", "") if schema == ANY_OBJECT else Format("schema", text, "")
    compiled = compile_spec(text, GrammarSpec(format, "spaced", False))
    return ReplicaRequest(generation, on_length, False, text, None, (compiled,))


async def complete(model, request):
    transcript = Transcript(request.generation.n)
    async for events in model.generate(request):
        for event in events:
            transcript.add(event)
    return transcript.choices


def together(rig, *requests):
    async def run():
        return await asyncio.gather(*(complete(rig.model, each) for each in requests))

    return [choice for choices in rig.run(run()) for choice in choices]


def metric(name, **labels):
    labels |= {"model_name": "m", "engine": "0"}
    return REGISTRY.get_sample_value(f"vllm:{name}", labels) or 0


def greedy_reference(rig, schema, request):
    """Returns the reply's text and length by transformers, with a whole pass for each token."""
    generation, vocabulary = request.generation, rig.model.engine.vocabulary
    sampling, (prompt,), budget = generation.sampling, generation.prompts, generation.max_tokens
    constraint = (
        compile_object(vocabulary) if schema == ANY_OBJECT else compile_schema(schema, vocabulary)
    )
    new_matcher = partial(ReplyMatcher, document_structure(""), {"": constraint}, vocabulary)
    reply = Backtracker(new_matcher, vocabulary, budget, request.on_length == "close", nulls=False)
    while not reply.is_finished:
        tokens = reply.tokens
        logits = reference_logits(rig, prompt + tokens)
        seen, penalty = list({*prompt, *tokens}), sampling.repetition_penalty or 1
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
        counts = torch.bincount(torch.tensor(tokens, dtype=torch.long), minlength=len(logits))
        logits -= sampling.frequency_penalty * counts + sampling.presence_penalty * (counts > 0)
        (run,) = reply.matcher.documents_in_progress
        logits[~torch.from_numpy(run.matcher.allowed())] = -torch.inf
        reply.add(SampledToken(int(logits.argmax()), TokenReport(())))
    return text_of(vocabulary, reply.tokens), len(reply.tokens)


def reference_logits(rig, tokens):
    with torch.no_grad():
        return rig.reference(torch.tensor([tokens])).logits[0, -1]
