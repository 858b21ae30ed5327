"""`echo`: the text that starts each choice, and with `logprobs` the scores of a prompt's tokens."""

from collections.abc import Awaitable, Callable
from functools import partial
from math import nan

from deployments.protocol.content import texts_in
from deployments.protocol.errors import field_error
from deployments.protocol.events import Logprob, Text
from deployments.protocol.limits import MAX_LOGPROBS
from deployments.protocol.requests import Chat, GenerateRequest
from deployments.replica.engine.engine import Engine, EnginePrompt, PromptScores
from deployments.replica.offload import offload
from deployments.replica.output.parser import MIN_LOGPROB
from processors.tokens.vocabulary import Vocabulary

# vLLM's V1 runner holds the logits of all the prompt tokens in a step at once. For 8,192 tokens,
# that is several gigabytes, and running out of memory would end the engine. V2 works in parts.
MAX_SCORED_TOKENS_ON_V1 = 2048


async def echoes(
    generation: GenerateRequest,
    prompts: list[EnginePrompt],
    engine: Engine,
    detokenize: Callable[[list[int]], Awaitable[str]],
    name_of: Callable[[int], str],
) -> list[Text]:
    """Returns each choice's first text. `name_of` names the engine's request for a prompt."""
    given, alternatives = generation.prompts, generation.sampling.logprobs
    if isinstance(given, Chat):  # As in vLLM, the last message is echoed if it is the assistant's.
        last = given.messages[-1]
        text = "".join(texts_in(last["content"])) if last["role"] == "assistant" else ""
        return [Text(choice, text) for choice in range(generation.n) if text]
    if alternatives is not None:
        _check_size(generation, prompts, engine, alternatives)
    events = []
    for index, (own, prompt) in enumerate(zip(given, prompts, strict=True)):
        tokens = prompt.input["prompt_token_ids"]
        is_whole_text = isinstance(own, str) and not generation.truncate_prompt_tokens
        text = str(own) if is_whole_text else await detokenize(tokens)
        logprobs: tuple[Logprob, ...] = ()
        if alternatives is not None:
            scores = await engine.score_prompt(prompt, alternatives, name_of(index))
            convert = partial(_logprobs, engine.vocabulary, text, tokens, scores, alternatives)
            logprobs = await offload(convert)
        choices = range(index * generation.n, (index + 1) * generation.n)
        events += [Text(choice, text, logprobs) for choice in choices if text or logprobs]
    return events


def _check_size(
    generation: GenerateRequest, prompts: list[EnginePrompt], engine: Engine, alternatives: int
) -> None:
    lengths = [len(prompt.input["prompt_token_ids"]) for prompt in prompts]
    if (count := sum(lengths) * generation.n * (1 + alternatives)) > MAX_LOGPROBS:
        rule = f"a reply may have {MAX_LOGPROBS} log probabilities; its prompts would have {count}"
        raise field_error("invalid_value", "echo", rule)
    in_one_step = min(max(lengths), engine.config.scheduler_config.max_num_batched_tokens)
    if in_one_step > MAX_SCORED_TOKENS_ON_V1 and not engine.config.use_v2_model_runner:
        rule = f"this model scores prompts of up to {MAX_SCORED_TOKENS_ON_V1} tokens"
        raise field_error("invalid_value", "echo", f"{rule}; got {max(lengths)}")


def _logprobs(
    vocabulary: Vocabulary, text: str, tokens: list[int], scores: PromptScores, alternatives: int
) -> tuple[Logprob, ...]:
    def entry(token: int, logprob: float) -> Logprob:
        return Logprob(vocabulary.text(token), max(MIN_LOGPROB, logprob), id=token)

    # A start token that the tokenizer has added is no part of the text, and moves no offset.
    first = vocabulary.text(tokens[0])
    is_added = tokens[0] in vocabulary.hidden_controls and not text.encode().startswith(first)
    entries = [Logprob(b"" if is_added else first, nan, id=tokens[0])]
    for token, by_token in zip(tokens[1:], scores, strict=True):
        likeliest = sorted(by_token, key=by_token.__getitem__, reverse=True)[:alternatives]
        top = tuple(entry(each, by_token[each]) for each in likeliest)
        entries.append(entry(token, by_token[token])._replace(top=top))
    return tuple(entries)
