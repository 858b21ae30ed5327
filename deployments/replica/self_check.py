"""A replica proves its masks and its jumps on its own engine, before it takes traffic."""

import asyncio
import json
import logging
import pickle
from collections.abc import Sequence
from contextlib import aclosing
from itertools import product

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Choice, Logprob, Transcript
from deployments.protocol.requests import Compiled, GenerateRequest, ReplicaRequest, Sampling
from deployments.replica.model import Model
from processors.compile import schema_grammar
from processors.schema.source.client_schema import ClientSchema

logger = logging.getLogger("ray.serve")

# No model would write the first key unmasked. The animal comes after a jump, and any model copies
# it from the prompt, if its cache has survived the jump.
PROMPT = '{"zoo": "owl"}\n' * 2
VALUES = {
    "q1": ["red", "green", "blue"],
    "zoo": ["ant", "bee", "cat", "dog", "elk", "fox", "hen", "owl", "pig", "rat", "yak"],
}
DOCUMENTS = [json.dumps(dict(zip(VALUES, each, strict=True))) for each in product(*VALUES.values())]
ALTERNATIVES = 20  # tokens whose log probability is asked for, at each place
ROUNDING = 1.0  # nats. A jump runs other kernels, which may turn a choice that is closer than this
PATIENCE = 120  # seconds for a step at the least: the first ones compile kernels


class SelfCheckError(RuntimeError):
    pass


async def start_checked(settings: ModelSettings) -> Model:
    """Raises SelfCheckError if masking is wrong. If only jumps are, the model does without."""
    model = Model(settings)
    try:
        await model.engine.start()
    except ValueError:
        model.engine.shutdown()
        raise
    try:
        stepwise = await check_masks(model)
    except SelfCheckError as error:
        model.engine.shutdown()
        raise SelfCheckError(f"Masking does not work on this engine: {error}.") from None
    if not model.jumps:
        return model
    try:
        await check_jumps(model, stepwise)
    except SelfCheckError as error:
        logger.error("Jumps do not work on this engine, so it restarts without them: %s.", error)
        model.engine.shutdown()  # it may be dead, or have cached what a wrong jump computed
        return await start_checked(settings.model_copy(update={"jump_forward": False}))
    return model


async def check_masks(model: Model) -> Choice:
    """A document with a step for every token, in a batch with a row that has no mask."""
    top = min(ALTERNATIVES, model.engine.config.model_config.max_logprobs)
    stepwise = Sampling(temperature=0, logprobs=top if top >= 0 else ALTERNATIVES)
    free = Sampling(temperature=0, ignore_eos=True)
    document, _ = await asyncio.gather(_document(model, stepwise), _generate(model, free, 4, None))
    return document


async def check_jumps(model: Model, stepwise: Choice) -> None:
    jumped = await _document(model, Sampling(temperature=0))
    if disagreement(stepwise.logprobs, jumped.text.encode()) > ROUNDING:
        raise SelfCheckError(f"it wrote {jumped.text} with jumps, and {stepwise.text} without")


def disagreement(tokens: Sequence[Logprob], text: bytes) -> float:
    """Where `text` first leaves `tokens`, the least by which the model preferred the token."""
    for token in tokens:
        if not text.startswith(token.token):
            fitting = [each.logprob for each in token.top if text.startswith(each.token)]
            last_listed = min((each.logprob for each in token.top), default=token.logprob)
            return token.logprob - max(fitting, default=last_listed)
        text = text.removeprefix(token.token)
    return 0


async def _document(model: Model, sampling: Sampling) -> Choice:
    choice = await _generate(model, sampling, max(map(len, DOCUMENTS)), _grammar())
    is_cut = choice.was_cut and any(each.startswith(choice.text) for each in DOCUMENTS)
    if choice.text not in DOCUMENTS and not is_cut:
        raise SelfCheckError(f"it left the schema after {choice.text!r}")
    return choice


def _grammar() -> Compiled:
    properties = {key: {"enum": values} for key, values in VALUES.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    grammar = schema_grammar(ClientSchema(json.dumps(schema)), "spaced", extra_keys=False)
    return Compiled("self-check", pickle.dumps(grammar), None, ())


async def _generate(
    model: Model, sampling: Sampling, budget: int, grammar: Compiled | None
) -> Choice:
    context = model.engine.config.model_config.max_model_len
    prompt = model.engine.vocabulary.encode(PROMPT)[: context // 2]
    generation = GenerateRequest([prompt], sampling, 1, min(budget, context // 2), True, "", "")
    key, enclosed = (grammar.key, (grammar,)) if grammar else (None, ())
    request = ReplicaRequest(generation, "error", False, key, None, enclosed)
    transcript, patience = Transcript(1), max(PATIENCE, model.settings.stall_timeout_s)
    try:
        async with aclosing(model.generate(request)) as batches:
            while events := await asyncio.wait_for(anext(batches, None), patience):
                for event in events:
                    transcript.add(event)
    except TimeoutError:
        raise SelfCheckError(f"it made no progress for {patience:g} s") from None
    except ApiError as error:
        raise SelfCheckError(f"the request failed with {error.code}") from None
    return transcript.choices[0]
