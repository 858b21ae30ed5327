"""A request's sampling, as vLLM's parameters for one of its choices."""

from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind

from deployments.protocol.errors import field_error
from deployments.protocol.requests import Sampling
from processors.batch.params import ARGUMENT, ReplyParams

_DEFAULTED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class SamplingTranslator:
    def __init__(self, config: VllmConfig) -> None:
        defaults = config.model_config.get_diff_sampling_param()
        self._defaults = {name: defaults[name] for name in _DEFAULTED if name in defaults}
        self._speculates = config.speculative_config is not None

    def params(
        self, sampling: Sampling, sample: int, budget: int, reply: ReplyParams
    ) -> SamplingParams:
        """`sample` numbers the choices of one prompt, so that each has a seed of its own."""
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
        params = SamplingParams(
            **chosen,
            max_tokens=budget,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=sampling.logit_bias or None,
            logprobs=sampling.logprobs,
            min_tokens=sampling.min_tokens,
            ignore_eos=sampling.ignore_eos,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )
        for name in ("min_p", "logit_bias"):
            if self._speculates and getattr(params, name):
                rule = "this model uses speculative decoding, under which vLLM cannot apply it"
                raise field_error("unsupported_parameter", name, rule)
        return params
