"""A request's sampling, as vLLM's parameters for one of its choices."""

from typing import Any, NamedTuple

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind

from deployments.protocol.errors import field_error
from deployments.protocol.requests import GenerateRequest, Sampling
from deployments.replica.output.conflict_review import Restart
from deployments.replica.output.plan import ReplyPlan
from processors.reply.params import ARGUMENT, ReplyParams
from processors.reply.structure import PROSE
from processors.reply.token_bans import BanParams
from processors.tokens.vocabulary import Vocabulary

CONFIDENCE_LOGPROBS = 10  # that `confidence` looks at, at each step
PROBE_TOKENS = 40  # in which the model may show what it meant by a value
PROBE_LOGPROBS = 5
_DEFAULTED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class SharedParams(NamedTuple):
    """What all the choices of one request have in common."""

    request: str  # its name
    choices: int
    tokens_per_output: int
    bans: str | None  # their handle in the engine


def bans_of(sampling: Sampling, vocabulary: Vocabulary) -> BanParams:
    """A bad word is banned as the tokenizer would write it, with a space before it and without."""
    words = [word.lstrip() or word for word in sampling.bad_words if word]
    spellings = [vocabulary.encode(space + word) for word in words for space in ("", " ")]
    return BanParams([each for each in spellings if each], sampling.allowed_token_ids)


def probe_params(name: str, config: VllmConfig) -> SamplingParams:
    """For the model's likeliest text under no mask, with its log probabilities."""
    most = config.model_config.max_logprobs  # -1 for no limit
    return SamplingParams(
        temperature=0,
        max_tokens=PROBE_TOKENS,
        logprobs=PROBE_LOGPROBS if most < 0 else min(PROBE_LOGPROBS, most),
        extra_args={ARGUMENT: ReplyParams(name, PROSE, wants_reports=True)},
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
        skip_clone=True,
    )


class SamplingTranslator:
    def __init__(self, config: VllmConfig) -> None:
        defaults = config.model_config.get_diff_sampling_param()
        self._defaults = {name: defaults[name] for name in _DEFAULTED if name in defaults}
        self._speculates = config.speculative_config is not None
        self._has_priorities = config.scheduler_config.policy == "priority"
        model = config.model_config
        most = (
            CONFIDENCE_LOGPROBS
            if model.max_logprobs < 0
            else min(model.max_logprobs, CONFIDENCE_LOGPROBS)
        )
        # How many of the model's first choices the engine can tell, as they were before the masks.
        self.confidence_logprobs = most if model.logprobs_mode == "raw_logprobs" else 0

    def check(self, generation: GenerateRequest) -> None:
        if generation.priority and not self._has_priorities:
            rule = "this model's engine needs `scheduling_policy: priority` for it"
            raise field_error("unsupported_parameter", "priority", rule)
        sampling = generation.sampling
        min_p = self._defaults.get("min_p") if sampling.min_p is None else sampling.min_p
        for name, value in (
            ("min_p", sampling.temperature != 0 and min_p),
            ("logit_bias", sampling.logit_bias),
        ):
            if self._speculates and value:
                rule = "this model uses speculative decoding, under which vLLM cannot apply it"
                raise field_error("unsupported_parameter", name, rule)

    def params(
        self,
        plan: ReplyPlan,
        shared: SharedParams,
        sample: int,
        name: str,
        tokens: list[int],
        restart: Restart | None = None,
    ) -> SamplingParams:
        """`sample` numbers the choices of one prompt, so that each has a seed of its own."""
        sampling = plan.sampling
        reply = ReplyParams(
            name,
            plan.structure,
            may_jump=plan.jumps,
            output=tuple(tokens),
            bans=shared.bans,
            wants_reports=plan.needs_reports,
            wants_mask_effects=plan.nulls,
            shows_special_tokens=not sampling.skip_special_tokens,
            request=shared.request,
            choices=shared.choices,
            watches_rules=plan.watches_rules,
            forced=restart.forced if restart else (),
            reviewed_place=restart.reviewed_place if restart else None,
        )
        logprobs = None
        if any(segment.scored == "all" for segment in plan.structure.segments):
            logprobs = sampling.logprobs or 0
        if plan.rates:
            logprobs = max(logprobs or 0, self.confidence_logprobs)
        chosen: dict[str, Any] = self._defaults | {
            name: value for name in _DEFAULTED if (value := getattr(sampling, name)) is not None
        }
        if chosen.get("top_p") == 0:  # OpenAI allows it and vLLM does not
            chosen |= {"top_p": 1.0, "top_k": 1}
        if sampling.seed is not None:
            chosen["seed"] = (sampling.seed + sample) % 2**63  # -1 would mean no seed
        if reply.structure.is_plain:
            chosen["stop_token_ids"] = list(sampling.stop_token_ids)
        if reply.bans or reply.wants_reports or not reply.structure.is_plain:
            chosen["extra_args"] = {ARGUMENT: reply}
        return SamplingParams(
            **chosen,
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
