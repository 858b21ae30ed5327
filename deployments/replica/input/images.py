"""Runs a chat's images through vLLM's multimodal processor. An error names the faulty image."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import time
from typing import Any

from vllm.exceptions import VLLMClientError
from vllm.multimodal.media import ImageMediaIO
from vllm.renderers import TokenizeParams

from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.requests import GenerateRequest
from processors.errors import shorten
from processors.tokens.vocabulary import Vocabulary

# What a model's processor raises at an image that it cannot scale, such as one of 1x5000 pixels.
_REFUSALS = (VLLMClientError, ValueError, RuntimeError, ArithmeticError)


class ImageProcessor:
    def __init__(self, renderer: Any, vocabulary: Vocabulary) -> None:
        self._renderer, self._vocabulary = renderer, vocabulary
        limits = renderer.mm_processor.info.allowed_mm_limits if renderer.mm_processor else {}
        self.max_images = limits.get("image") or limits.get("vision_chunk", 0)  # Kimi's name

    def check_count(self, images: list[Image]) -> None:
        if images and not self.max_images:
            raise field_error(
                "unsupported_parameter", images[0].param, "this model reads no images"
            )
        if len(images) > self.max_images:
            rule = (
                f"this model takes at most {self.max_images} in a prompt; got {len(images)} images"
            )
            raise field_error("invalid_value", images[self.max_images].param, rule)

    @contextmanager
    def naming_the_broken(self, images: list[Image]) -> Iterator[None]:
        """Wraps rendering, in which vLLM decodes all images and does not say which one failed."""
        try:
            yield
        except Exception:
            for image in images:
                _check_pixels(image)
            raise

    async def expanded(
        self,
        tokens: list[int],
        pixels: dict[str, Any],
        images: list[Image],
        generation: GenerateRequest,
        limit: int | None,
    ) -> dict[str, Any]:
        """Returns the engine's input, with each image's tokens in place of its placeholder.

        `pixels` is the renderer's `multi_modal_data`, and `limit` the number of tokens to keep.
        """
        truncation = TokenizeParams(
            None, truncate_prompt_tokens=limit, truncation_side=generation.truncation_side
        )
        try:
            expanded = await self._process(tokens, pixels, truncation)
        except _REFUSALS as error:
            raise _refusal(error, images, generation) from None
        # A few processors tokenize the whole prompt again.
        if not limit and self._count_spelled_names(
            expanded["prompt_token_ids"]
        ) < self._count_spelled_names(tokens):
            rule = "beside an image, this model would take a part of its text for a control token"
            raise field_error("invalid_value", generation.prompt_param, rule)
        return expanded

    async def _process(
        self, tokens: list[int], pixels: dict[str, Any], truncation: TokenizeParams
    ) -> dict[str, Any]:
        # vLLM's usual cache assumes that the engine gets all that is processed, in that order. A
        # prompt here may be only counted, or refused, or sent again. `skip_mm_cache` selects its
        # other cache, which spares the processing and still hands over the tensors.
        prompt = {"prompt_token_ids": tokens, "multi_modal_data": pixels}
        return await self._renderer.process_for_engine_async(
            prompt, time(), skip_mm_cache=True, tok_params=truncation
        )

    def _count_spelled_names(self, tokens: list[int]) -> int:
        """Counts the names of control tokens that these tokens spell out as plain text."""
        text = self._vocabulary.join(tokens).decode(errors="replace")
        return len(self._vocabulary.control_names.findall(text))


def _check_pixels(image: Image) -> None:
    try:
        ImageMediaIO().load_bytes(image.source)
    except Exception:  # Pillow's decoders raise many types.
        rule = "its pixels cannot be decoded: the file is damaged or cut short"
        raise field_error("invalid_value", image.param, rule) from None


def _refusal(error: Exception, images: list[Image], generation: GenerateRequest) -> ApiError:
    if getattr(error, "parameter", None) == "truncate_prompt_tokens":
        return field_error("invalid_value", "truncate_prompt_tokens", "it would cut an image")
    param = images[0].param if len(images) == 1 else generation.prompt_param
    reason = shorten(str(error.__cause__ or error))
    return field_error("invalid_value", param, f"the model's image processor refuses it: {reason}")
