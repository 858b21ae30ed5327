"""Starts a model, and tests masks and jumps on its engine before the replica takes traffic."""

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
from deployments.replica.copy_check import is_misled_by_schema
from deployments.replica.model import ServedModel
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
TOP_LOGPROBS = 20  # The check asks for so many alternatives to each token.
# A jump runs other kernels, whose rounding may swap two tokens that are closer than this.
TOLERANCE_NATS = 1.0
MIN_STEP_TIMEOUT_S = 120  # The first steps compile kernels.


class SelfCheckError(RuntimeError):
    pass


async def start_checked(settings: ModelSettings) -> ServedModel:
    """Starts a model, and raises SelfCheckError if masking is wrong on its engine.

    If only jumps are wrong, the engine is started again without them.
    """
    model = ServedModel(settings)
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
    try:
        if model.jumps:
            await check_jumps(model, stepwise)
    except SelfCheckError as error:
        logger.error("Jumps do not work on this engine, so it restarts without them: %s.", error)
        model.engine.shutdown()  # It may be dead, or may have cached what a wrong jump computed.
        return await start_checked(settings.model_copy(update={"jump_forward": False}))
    if await is_misled_by_schema(model):
        logger.warning("This model copies from a schema, so it is shown none beside an image.")
        model.inputs.hides_schema_beside_images = True
    return model


async def check_masks(model: ServedModel) -> Choice:
    """Generates a document in a batch with an unmasked row, and returns it.

    It asks for log probabilities, so every token takes a step and none is jumped.
    """
    top = min(TOP_LOGPROBS, model.engine.config.model_config.max_logprobs)
    stepwise = Sampling(temperature=0, logprobs=top if top >= 0 else TOP_LOGPROBS)
    unmasked = Sampling(temperature=0, ignore_eos=True)
    document, _ = await asyncio.gather(
        _generate_document(model, stepwise), _generate(model, unmasked, budget=4, grammar=None)
    )
    return document


async def check_jumps(model: ServedModel, stepwise: Choice) -> None:
    jumped = await _generate_document(model, Sampling(temperature=0))
    if disagreement(stepwise.logprobs, jumped.text.encode()) > TOLERANCE_NATS:
        raise SelfCheckError(f"it wrote {jumped.text} with jumps, and {stepwise.text} without")


def disagreement(tokens: Sequence[Logprob], text: bytes) -> float:
    """Returns by how many nats, at least, the model preferred `tokens` where `text` first differs.

    The result is 0 if `text` does not differ.
    """
    for token in tokens:
        if not text.startswith(token.token):
            fitting = [each.logprob for each in token.top if text.startswith(each.token)]
            last_listed = min((each.logprob for each in token.top), default=token.logprob)
            return token.logprob - max(fitting, default=last_listed)
        text = text.removeprefix(token.token)
    return 0


async def _generate_document(model: ServedModel, sampling: Sampling) -> Choice:
    choice = await _generate(model, sampling, max(map(len, DOCUMENTS)), _compile_grammar())
    is_cut = choice.was_cut and any(each.startswith(choice.text) for each in DOCUMENTS)
    if choice.text not in DOCUMENTS and not is_cut:
        raise SelfCheckError(f"it left the schema after {choice.text!r}")
    return choice


def _compile_grammar() -> Compiled:
    properties = {key: {"enum": values} for key, values in VALUES.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    grammar = schema_grammar(ClientSchema(json.dumps(schema)), "spaced", extra_keys=False)
    return Compiled("self-check", pickle.dumps(grammar), schema=None, checked_after=())


async def _generate(
    model: ServedModel, sampling: Sampling, budget: int, grammar: Compiled | None
) -> Choice:
    context = model.engine.config.model_config.max_model_len
    prompt = model.engine.vocabulary.encode(PROMPT)[: context // 2]
    generation = GenerateRequest(
        [prompt],
        sampling,
        n=1,
        max_tokens=min(budget, context // 2),
        stream=True,
        prompt_param="",
        budget_param="",
    )
    key, inline_grammars = (grammar.key, (grammar,)) if grammar else (None, ())
    request = ReplicaRequest(
        generation,
        on_length="error",
        schema_in_prompt=False,
        document_key=key,
        calls_key=None,
        inline_grammars=inline_grammars,
    )
    transcript, timeout_s = Transcript(1), max(MIN_STEP_TIMEOUT_S, model.settings.stall_timeout_s)
    try:
        async with aclosing(model.generate(request)) as batches:
            while events := await asyncio.wait_for(anext(batches, None), timeout_s):
                for event in events:
                    transcript.add(event)
    except TimeoutError:
        raise SelfCheckError(f"it made no progress for {timeout_s:g} s") from None
    except ApiError as error:
        raise SelfCheckError(f"the request failed with {error.code}") from None
    return transcript.choices[0]
