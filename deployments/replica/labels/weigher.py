"""Weighs one request's labels, against priors that the replica keeps for each tenant."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from deployments.protocol.errors import field_error
from deployments.protocol.requests import (
    Chat,
    GenerateRequest,
    PromptRequest,
    ReplicaRequest,
    ShownSchema,
)
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.replica.input.input_processor import InputProcessor, Prompt
from deployments.replica.input.output_structures import thinking_state
from deployments.replica.labels.next_tokens import EngineNextTokens, Queries, QueryCache
from processors.labels.search import LabelWeights, Tokens, weigh_labels

# A prior is the mean over these, each in the place of the request's own text.
EMPTY_INPUTS = ("N/A", "[MASK]", "")
PRIOR_CACHE_BYTES = 64 << 20  # of one replica
REQUEST_CACHE_BYTES = 8 << 20
MAX_WEIGHED_LABELS = 200_000  # in one request: the sum over all its choices of a value


class LabelWeigher:
    def __init__(
        self,
        request: ReplicaRequest,
        engine: Engine,
        inputs: InputProcessor,
        priors: QueryCache,
        names: Iterator[str],
        for_engine: Callable[[Prompt], EnginePrompt],
    ) -> None:
        """`names` are for the engine's requests. `for_engine` adds the adapter and the salt."""
        self._request, self._inputs, self._vocabulary = request, inputs, engine.vocabulary
        self._queries, self._for_engine = Queries(engine, names), for_engine
        self._priors, self._own_answers = priors, QueryCache(REQUEST_CACHE_BYTES)
        self._weighed = 0

    def next_tokens(self, prompt: EnginePrompt, head: Sequence[int]) -> EngineNextTokens:
        """The model after one of the request's prompts and the reply's first tokens."""

        async def get_prompt() -> EnginePrompt:
            return prompt

        key = _digest(prompt.input["prompt_token_ids"], head)
        return EngineNextTokens(self._queries, get_prompt, tuple(head), self._own_answers, key)

    async def weigh(
        self,
        paths: list[Tokens],
        model: EngineNextTokens,
        prior_head: Sequence[int],
        schema: ShownSchema | None = None,
        question: str = "",
    ) -> LabelWeights:
        """The prior's prompt shows `schema` and ends with `question`. Its reply is `prior_head`."""
        self._weighed += len(paths)
        if self._weighed > MAX_WEIGHED_LABELS:
            rule = f"a request may weigh {MAX_WEIGHED_LABELS:,} listed values in all its choices"
            raise field_error("invalid_value", "json_options.choose", rule)
        request, priors = self._request, []
        owner = request.tenant.tenant_id, request.generation.cache_salt, request.adapter
        for empty_input in EMPTY_INPUTS:
            generation = _with_input(request.generation, empty_input + question)
            get_prompt = partial(self._prior_prompt, generation, schema)
            key = _digest(owner, generation.prompts, schema, prior_head)
            priors.append(
                EngineNextTokens(self._queries, get_prompt, tuple(prior_head), self._priors, key)
            )
        return await weigh_labels(paths, model, priors, self._vocabulary)

    async def answering_prompt(self, request: PromptRequest) -> EnginePrompt:
        """Renders a prompt after which the answer comes at once, even if the model must think."""
        (prompt,) = await self._inputs.prompts(request)
        self._inputs.budget(request.generation, prompt)
        chat, family = request.generation.prompts, self._inputs.family
        markers, closing = family.thinking, ""
        if markers and isinstance(chat, Chat):
            is_open = thinking_state(family, markers, prompt.ending, chat) == "open"
            closing = markers.end + markers.gap if is_open else ""
        return self._for_engine(prompt).extended(self._vocabulary.encode(closing))

    def _prior_prompt(
        self, generation: GenerateRequest, schema: ShownSchema | None
    ) -> Awaitable[EnginePrompt]:
        return self.answering_prompt(PromptRequest(generation, schema, schema_in_prompt=True))


def _with_input(generation: GenerateRequest, text: str) -> GenerateRequest:
    """Keeps the system messages and the tools, and puts `text` in the place of all the rest."""
    chat = generation.prompts
    if not isinstance(chat, Chat):
        return replace(generation, prompts=[text + "\n"], max_tokens=1)
    instructions = [
        message
        for message in chat.messages
        if message["role"] == "system" and isinstance(message["content"], str)
    ]
    empty = Chat(
        [*instructions, {"role": "user", "content": text}],
        tools=chat.tools,
        template_arguments=chat.template_arguments | {"enable_thinking": False},
    )
    return replace(generation, prompts=empty, max_tokens=1)


def _digest(*values: object) -> bytes:
    return hashlib.sha256(repr(values).encode()).digest()
