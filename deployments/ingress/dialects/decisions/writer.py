"""The replies of `/v1/systemone`."""

from typing import Any, Literal

from starlette.responses import JSONResponse, Response
from typing_extensions import TypedDict

from deployments.ingress.dialects.common.writer import ReplyWriter
from deployments.ingress.dialects.decisions.request import DecisionRequest
from deployments.protocol.events import Transcript


class DecisionUsage(TypedDict):
    """As in vLLM, the state counts once for each question."""

    input_tokens: int
    output_tokens: int


class QuestionDiagnostics(TypedDict):
    """These are the model's own, before its prior is removed."""

    label_mass: float
    argmax_is_label: bool


class DecisionReply(TypedDict):
    id: str
    object: Literal["structured_decision"]
    created: int
    model: str
    answers: dict[str, dict[str, Any]]
    usage: DecisionUsage
    diagnostics: dict[str, QuestionDiagnostics]


class DecisionWriter(ReplyWriter):
    prefix = "decision-"

    def __init__(self, request: DecisionRequest, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._request = request
        if request.request_id:
            self.id = self.prefix + request.request_id

    def response(self) -> Response:
        transcript, questions = self.transcript, self._request.questions
        reply: DecisionReply = {
            "id": self.id,
            "object": "structured_decision",
            "created": self.created,
            "model": self._request.model,
            "answers": {},
            "usage": {
                "input_tokens": transcript.started.prompt_tokens,
                "output_tokens": transcript.total("tokens"),
            },
            "diagnostics": {},
        }
        for (name, question), choice in zip(questions.items(), transcript.choices, strict=True):
            decision = choice.finish.decision
            assert decision
            reply["answers"][name] = question.answer(decision)
            reply["diagnostics"][name] = {
                "label_mass": decision.label_mass,
                "argmax_is_label": decision.is_first_choice_a_label,
            }
        return JSONResponse(reply)
