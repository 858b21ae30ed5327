"""Fields of vLLM's server that have no effect here, or that are refused unless at their default."""

from typing import Any

from deployments.protocol.fields import RequestModel, no_effect, refused

OPERATORS_OWN = "only the operator sets it, in the model's config"
_NO_BEAMS = "there is no beam search"
_NO_SCORING = "only sampled tokens and their likeliest rivals have log probabilities"
_NO_TRANSFERS = "caches are not passed between servers"


class VllmFields(RequestModel):
    session_id: str | None = no_effect()
    mm_payload: str | None = no_effect()
    return_mm_kwargs: bool | None = no_effect()
    watermarking: Any = refused("output is not watermarked", but=False)
    kv_transfer_params: Any = refused(_NO_TRANSFERS, but={})
    ec_transfer_params: Any = refused(_NO_TRANSFERS, but={})
    vllm_xargs: Any = refused("no plug-in reads it", but={})
    media_io_kwargs: Any = refused(OPERATORS_OWN, but={})
    mm_processor_kwargs: Any = refused(OPERATORS_OWN, but={})


class VllmCompletionFields(VllmFields):
    """The fields that only vLLM's two completion routes have."""

    spaces_between_special_tokens: bool | None = no_effect()
    stream_interval: int | None = no_effect()
    return_token_offsets: bool | None = no_effect()
    use_beam_search: Any = refused(_NO_BEAMS, but=False)
    length_penalty: Any = refused(_NO_BEAMS, but=1)
    best_of: Any = refused("use 'n'", but=1)
    prompt_logprobs: Any = refused("use 'echo' with 'logprobs' in /v1/completions")
    logprob_token_ids: Any = refused(_NO_SCORING, but=[])
    routed_experts_prompt_start: Any = refused("routed experts are not reported", but=0)
    repetition_detection: Any = refused("ending a reply early could break its document")
