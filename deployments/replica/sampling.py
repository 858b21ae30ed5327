"""A request's sampling, as vLLM's parameters for one of its choices."""

from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind

from deployments.protocol.errors import field_error
from deployments.protocol.requests import Sampling
from deployments.replica.sequence import ReplyPlan
from processors.batch.params import ARGUMENT, ReplyParams

ODDS_TOKENS = 10  # that `confidence` looks at, at each step
_DEFAULTED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class SamplingTranslator:
    def __init__(self, config: VllmConfig) -> None:
        defaults = config.model_config.get_diff_sampling_param()
        self._defaults = {name: defaults[name] for name in _DEFAULTED if name in defaults}
        self._speculates = config.speculative_config is not None
        model = config.model_config
        most = ODDS_TOKENS if model.max_logprobs < 0 else min(model.max_logprobs, ODDS_TOKENS)
        # How many of the model's first choices the engine can tell, as they were before the masks.
        self.odds_tokens = most if model.logprobs_mode == "raw_logprobs" else 0

    def check(self, sampling: Sampling) -> None:
        min_p = self._defaults.get("min_p") if sampling.min_p is None else sampling.min_p
        for name, value in (
            ("min_p", sampling.temperature != 0 and min_p),
            ("logit_bias", sampling.logit_bias),
        ):
            if self._speculates and value:
                rule = "this model uses speculative decoding, under which vLLM cannot apply it"
                raise field_error("unsupported_parameter", name, rule)

    def params(self, plan: ReplyPlan, sample: int, name: str, tokens: list[int]) -> SamplingParams:
        """`sample` numbers the choices of one prompt, so that each has a seed of its own."""
        sampling = plan.sampling
        reply = ReplyParams(name, plan.script, plan.jumps, tuple(tokens))
        is_shown = any(phase.scored == "all" for phase in plan.script.phases)
        wanted = (
            [sampling.logprobs or 0] * is_shown + [self.odds_tokens] * plan.rates + [1] * plan.nulls
        )
        chosen: dict[str, Any] = self._defaults | {
            name: value for name in _DEFAULTED if (value := getattr(sampling, name)) is not None
        }
        if chosen.get("top_p") == 0:  # OpenAI allows it and vLLM does not
            chosen |= {"top_p": 1.0, "top_k": 1}
        if sampling.seed is not None:
            chosen["seed"] = (sampling.seed + sample) % 2**63  # -1 would mean no seed
        if reply.script.is_plain:
            chosen["stop_token_ids"] = list(sampling.stop_token_ids)
        else:
            chosen["extra_args"] = {ARGUMENT: reply}
        return SamplingParams(
            **chosen,
            max_tokens=plan.budget,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=sampling.logit_bias or None,
            logprobs=max(wanted, default=None),
            min_tokens=sampling.min_tokens,
            ignore_eos=sampling.ignore_eos,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )
