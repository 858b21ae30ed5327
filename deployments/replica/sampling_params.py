"""Translates a request's sampling options and a reply's plan into vLLM's `SamplingParams`."""

from typing import Any, NamedTuple

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind

from deployments.protocol.errors import field_error
from deployments.protocol.requests import GenerateRequest, Sampling
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.review.reviewer import Restart
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.token_bans import BanParams
from processors.tokens.vocabulary import Vocabulary

CONFIDENCE_LOGPROBS = 10  # `confidence` looks at so many of each step's top tokens.
_PARAMS_WITH_MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class SharedParams(NamedTuple):
    """What all the choices of one request have in common."""

    request_id: str
    choices: int
    tokens_per_output: int  # how many tokens vLLM may gather before it yields them
    bans_handle: str | None


def ban_params(sampling: Sampling, vocabulary: Vocabulary) -> BanParams:
    """Bans each bad word as the tokenizer would write it, with a space before it and without."""
    words = [word.lstrip() or word for word in sampling.bad_words if word]
    spellings = [vocabulary.encode(space + word) for word in words for space in ("", " ")]
    return BanParams([each for each in spellings if each], sampling.allowed_token_ids)


class SamplingTranslator:
    def __init__(self, config: VllmConfig) -> None:
        defaults = config.model_config.get_diff_sampling_param()
        self._defaults = {
            name: defaults[name] for name in _PARAMS_WITH_MODEL_DEFAULTS if name in defaults
        }
        self._speculates = config.speculative_config is not None
        self._has_priorities = config.scheduler_config.policy == "priority"
        model = config.model_config
        is_unlimited = model.max_logprobs < 0
        limit = (
            CONFIDENCE_LOGPROBS if is_unlimited else min(model.max_logprobs, CONFIDENCE_LOGPROBS)
        )
        # How many top tokens the engine can report with their probabilities from before the masks.
        self.confidence_logprobs = limit if model.logprobs_mode == "raw_logprobs" else 0

    def check(self, generation: GenerateRequest) -> None:
        """Raises ApiError for an option that this engine cannot honour."""
        if generation.priority and not self._has_priorities:
            rule = "this model's engine needs `scheduling_policy: priority` for it"
            raise field_error("unsupported_parameter", "priority", rule)
        if not self._speculates:
            return
        sampling = generation.sampling
        min_p = self._defaults.get("min_p") if sampling.min_p is None else sampling.min_p
        rule = "this model uses speculative decoding, under which vLLM cannot apply it"
        if min_p and sampling.temperature != 0:
            raise field_error("unsupported_parameter", "min_p", rule)
        if sampling.logit_bias:
            raise field_error("unsupported_parameter", "logit_bias", rule)

    def params(
        self,
        plan: ReplyPlan,
        shared: SharedParams,
        sample: int,
        name: str,
        tokens: list[int],
        restart: Restart | None = None,
    ) -> SamplingParams:
        """Returns the parameters for the run `name`, which continues a choice from `tokens`.

        `sample` numbers the choices of one prompt, so that each has a seed of its own.
        """
        sampling = plan.sampling
        reply = ReplyParams(
            name,
            plan.structure,
            may_jump=plan.may_jump,
            output=tuple(tokens),
            bans=shared.bans_handle,
            wants_reports=plan.needs_reports,
            wants_mask_effects=plan.has_null_fallback,
            shows_special_tokens=not sampling.skip_special_tokens,
            request=shared.request_id,
            choices=shared.choices,
            watches_rules=plan.watches_rules,
            forced=restart.forced if restart else (),
            rewrite_index=restart.rewrite_index if restart else None,
        )
        logprobs = None
        if any(segment.scored == "all" for segment in plan.structure.segments):
            logprobs = sampling.logprobs or 0
        if plan.reports_confidence:
            logprobs = max(logprobs or 0, self.confidence_logprobs)
        arguments: dict[str, Any] = self._defaults | {
            name: value
            for name in _PARAMS_WITH_MODEL_DEFAULTS
            if (value := getattr(sampling, name)) is not None
        }
        if arguments.get("top_p") == 0:  # OpenAI allows 0, and vLLM does not.
            arguments |= {"top_p": 1.0, "top_k": 1}
        if sampling.seed is not None:
            arguments["seed"] = (sampling.seed + sample) % 2**63  # vLLM would read -1 as no seed.
        if reply.structure.is_plain:
            arguments["stop_token_ids"] = list(sampling.stop_token_ids)
        if reply.bans or reply.wants_reports or not reply.structure.is_plain:
            arguments["extra_args"] = {EXTRA_ARGS_KEY: reply}
        return SamplingParams(
            **arguments,
            max_tokens=plan.budget,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=sampling.logit_bias or None,
            logprobs=logprobs,
            min_tokens=sampling.min_tokens,
            ignore_eos=sampling.ignore_eos,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            stream_interval=1 if plan.may_interrupt else shared.tokens_per_output,
            skip_clone=True,
        )
