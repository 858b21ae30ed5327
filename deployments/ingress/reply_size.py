"""Limits on the parts of a reply that `n` multiplies, which the ingress must hold and write."""

from deployments.protocol.errors import field_error
from deployments.protocol.events import Transcript
from deployments.protocol.limits import MAX_LOGPROBS
from deployments.protocol.requests import Chat, GenerateRequest

MAX_REPEATED_PROMPT_CHARS = 16_000_000  # in one reply; a token id counts as one character

# Rough sizes in a reply's JSON.
_CHOICE_BYTES = 200
_TOKEN_BYTES = 5
_LOGPROB_BYTES = 80


def check_logprobs(generation: GenerateRequest, default_budget: int) -> None:
    """Raises ApiError if a reply that used its whole budget would pass the limit."""
    budget = generation.max_tokens or default_budget
    if (count := generation.choices * budget * _logprobs_per_token(generation)) > MAX_LOGPROBS:
        rule = (
            f"a reply may have {MAX_LOGPROBS} log probabilities; this one could have {count}. "
            "Lower the budget, the number of choices or the number of alternatives"
        )
        raise field_error("invalid_value", generation.budget_param, rule)


def check_repeated_prompts(generation: GenerateRequest, param: str) -> None:
    """Raises ApiError if the prompts that the field `param` puts in each choice are too long."""
    prompts = generation.prompts
    size = prompts.characters if isinstance(prompts, Chat) else sum(map(len, prompts))
    if (repeated := (generation.n - 1) * size) > MAX_REPEATED_PROMPT_CHARS:
        rule = (
            f"a reply may repeat {MAX_REPEATED_PROMPT_CHARS} characters or token ids of its "
            f"prompts; this one would repeat {repeated}. Lower 'n'"
        )
        raise field_error("invalid_value", param, rule)


def estimated_bytes(generation: GenerateRequest, transcript: Transcript) -> int:
    """The approximate size of a finished reply's JSON."""
    per_token = _TOKEN_BYTES + _LOGPROB_BYTES * _logprobs_per_token(generation)
    size = _CHOICE_BYTES * generation.choices + per_token * transcript.total("tokens")
    if generation.echo or generation.return_token_ids:
        size += (
            (per_token if generation.echo else _TOKEN_BYTES)
            * generation.n
            * transcript.started.prompt_tokens
        )
    return size


def _logprobs_per_token(generation: GenerateRequest) -> int:
    alternatives = generation.sampling.logprobs
    return 0 if alternatives is None else 1 + alternatives
