"""The request of `POST /v1/systemone`."""

from typing import Annotated, Any

from pydantic import Field

from deployments.ingress.dialects.common.content import message
from deployments.ingress.dialects.common.request import Request
from deployments.ingress.dialects.decisions.questions import AnyQuestion, OptionName, as_text
from deployments.protocol.content import Image
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Items, no_effect, refused
from deployments.protocol.requests import Chat, GenerateRequest, Sampling, ValidatedRequest

MAX_QUESTIONS = 64
_TEXT_AND_IMAGES = "only text and images are read"


class DecisionRequest(Request):
    """Nothing is sampled, so the fields for sampling have no effect."""

    state: Any
    """What the questions are about, as text or JSON."""
    questions: Annotated[
        dict[OptionName, AnyQuestion], Field(min_length=1, max_length=MAX_QUESTIONS)
    ]
    """By an id of your choice. No question sees another, or its answer."""
    instructions: str | None = None
    """A system message."""
    images: Items[str] | None = None
    """Their URLs. They are shown before the state."""
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the model's chat template. Thinking is off."""
    cache_salt: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """Only requests with the same salt and key name share the prefix cache."""
    priority: Annotated[int, Field(ge=-(2**63), le=2**63 - 1)] = 0
    """Lower goes first. Any but 0 needs an engine with `scheduling_policy: priority`."""
    request_id: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The reply's `id`, after `decision-`."""
    stream: Any = refused("a decision is sent whole", but=False)
    audio: Any = refused(_TEXT_AND_IMAGES, but=[])
    videos: Any = refused(_TEXT_AND_IMAGES, but=[])
    json_options: Any = no_effect()

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        variables = self.chat_template_kwargs or {}
        if variables.get("enable_thinking"):
            rule = "an answer is read off the reply's first tokens, so thinking must be off"
            raise field_error("invalid_value", "chat_template_kwargs.enable_thinking", rule)
        images = [Image(url, f"images[{index}]") for index, url in enumerate(self.images or ())]
        messages = [message("system", self.instructions)] if self.instructions else []
        content: list[str | Image] = [*images, as_text(self.state)]
        messages.append(message("user", content))
        generation = GenerateRequest(
            Chat(messages, template_arguments=variables | {"enable_thinking": False}),
            Sampling(),
            n=len(self.questions),
            max_tokens=1,
            stream=False,
            prompt_param="state",
            budget_param="questions",
            priority=self.priority,
            cache_salt=self.cache_salt,
            questions=tuple(question.plain() for question in self.questions.values()),
        )
        return ValidatedRequest(self.model, generation, format=None, tools=(), options={})
