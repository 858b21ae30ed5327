"""The three types of question: how each is put to the model, and the shape of its answer."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.protocol.events import Decision
from deployments.protocol.fields import Items, RequestModel
from deployments.protocol.requests import Question

MAX_OPTIONS = 1000
MAX_LEVELS = 100

OptionName = Annotated[str, Field(min_length=1, max_length=256)]


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Question(RequestModel):
    instructions: Any = None
    """What is asked, as text or JSON."""

    def options(self) -> dict[str, Any]:
        """Maps each label to its description, which may be None."""
        raise NotImplementedError

    def plain(self) -> Question:
        options, asked = self.options(), as_text(self.instructions)
        lines = [f"Question: {asked}"] if asked else []
        lines.append("Options:")
        for label, description in options.items():
            lines.append(f"{label}: {as_text(description)}" if description else label)
        lines.append('Reply with one of the options, in JSON under the key "answer".')
        return Question("\n".join(lines), tuple(options))

    def answer(self, decision: Decision) -> dict[str, Any]:
        """As in vLLM, `confidence` is low too if the model wanted to write no label at all."""
        return {
            "probabilities": dict(zip(self.options(), decision.probabilities, strict=True)),
            "confidence": max(decision.probabilities) * decision.label_mass,
        }


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    """Picks one option."""
    criteria: Annotated[dict[OptionName, Any], Field(min_length=1, max_length=MAX_OPTIONS)]
    """Maps each option's name to its description, or to null. The model reads the names too."""

    def options(self) -> dict[str, Any]:
        return self.criteria

    def answer(self, decision: Decision) -> dict[str, Any]:
        answer = super().answer(decision)
        likeliest = max(answer["probabilities"], key=answer["probabilities"].get)
        return {"type": self.type, "choice": likeliest} | answer


class NoulCriteria(RequestModel):
    true: Any = None
    """What yes means."""
    false: Any = None
    """What no means."""


class NoulQuestion(_Question):
    type: Literal["noul"]
    """Yes or no. The answer is the probability of yes."""
    criteria: NoulCriteria = NoulCriteria()
    """Descriptions of the two."""

    def options(self) -> dict[str, Any]:
        return {"yes": self.criteria.true, "no": self.criteria.false}

    def answer(self, decision: Decision) -> dict[str, Any]:
        return {"type": self.type, "noul": decision.probabilities[0]} | super().answer(decision)


class ScoreQuestion(_Question):
    type: Literal["score"]
    """A rating. The answer is the expected level, counted from 0."""
    criteria: Annotated[Items[Any], Field(min_length=2, max_length=MAX_LEVELS)]
    """The levels, from the lowest up."""

    def options(self) -> dict[str, Any]:
        return {str(level): description for level, description in enumerate(self.criteria)}

    def answer(self, decision: Decision) -> dict[str, Any]:
        score = sum(level * probability for level, probability in enumerate(decision.probabilities))
        legend = {level: as_text(description) for level, description in self.options().items()}
        return {"type": self.type, "score": score, "legend": legend} | super().answer(decision)


AnyQuestion = Annotated[ChoiceQuestion | NoulQuestion | ScoreQuestion, Field(discriminator="type")]
