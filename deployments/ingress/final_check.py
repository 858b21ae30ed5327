"""The promise: no choice is reported as a success until the client's own schema accepts it."""

from math import inf

from deployments.ingress import inline_validation
from deployments.ingress.dialects.common.writer import usage
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.jobs import Checked, check_all
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Call, Choice, Transcript
from deployments.protocol.requests import Chat, Format, OnLength, ValidatedRequest
from processors.errors import DocumentError, shorten, show
from processors.schema.verbatim_keyword import VERBATIM


async def check(
    task: ValidatedRequest, transcript: Transcript, on_length: OnLength, pool: Pool
) -> None:
    """Raises ApiError with the code `json_validate_failed`, or SandboxError."""
    documents: list[Checked] = []
    finder = _DocumentFinder(task, transcript)
    for choice in transcript.choices:
        if choice.finish.reason != "truncated":
            documents += finder.documents(choice)
        elif on_length != "partial":
            budget = task.generation.budget_param
            detail = (
                f"the budget of {transcript.started.budget} tokens ended before the document did. "
                f"Raise '{budget}'"
            )
            if not _has_own_grammar(task):
                detail += ", or set 'json_options.on_length' to 'close'"
            text = choice.calls[-1].arguments if choice.calls else choice.text
            raise _failure(DocumentError("truncated", detail), text, budget, transcript)
    weights = (each.check_weight for each in transcript.choices if each.checked_after is not None)
    if not documents or inline_validation.passes(documents, max(weights, default=inf)):
        return
    try:
        failed = await pool.run(check_all, documents)
    except LimitError as error:
        failed = 0, DocumentError("schema_mismatch", f"the output cannot be checked: {error}")
    if failed:
        format, text, *_ = documents[failed[0]]
        raise _failure(failed[1], text, format.param, transcript)


def refuse_altered(task: ValidatedRequest, transcript: Transcript) -> None:
    """Raises ApiError for the first value that a rule has bent."""
    for choice in transcript.choices:
        for pointer, keyword, demand, meant in choice.finish.altered:
            detail = (
                f"the model meant {show(meant)} at '{shorten(pointer)}', but '{keyword}' says that "
                f"the value must {demand}. Correct the input or loosen that rule, or set "
                "'json_options.on_altered' to 'accept' to get a value that fits in its place"
            )
            is_call = not pointer.startswith("/") and "#" in pointer
            param = task.format.param if task.format and not is_call else "tools"
            text = choice.calls[-1].arguments if choice.calls else choice.text
            error = _failure(DocumentError("value_altered", detail), text, param, transcript)
            error.facts |= {"pointer": pointer, "keyword": keyword, "meant": meant}
            raise error


def _has_own_grammar(task: ValidatedRequest) -> bool:
    """Then a reply cannot be closed."""
    if task.format and task.format.kind in ("grammar", "gbnf"):
        return True
    return any(tool.is_callable and tool.grammar is not None for tool in task.tools)


class _DocumentFinder:
    """Pairs a choice's texts with their formats. What choices have in common is worked out once."""

    def __init__(self, task: ValidatedRequest, transcript: Transcript) -> None:
        self._task, self._transcript = task, transcript
        self._tools = {tool.name: tool for tool in task.tools if tool.is_callable}
        self._asks_verbatim: dict[str, bool] = {}  # by schema
        self._own_texts: dict[int, list[str]] = {}  # by prompt

    def documents(self, choice: Choice) -> list[Checked]:
        if choice.calls:
            return [self._checked_call(choice, call) for call in choice.calls]
        format, chat = self._task.format, self._task.generation.prompts
        if isinstance(chat, Chat) and chat.tool_choice == "required":
            error = DocumentError("not_json", "the output holds no call")
            raise _failure(error, choice.text, "tool_choice", self._transcript)
        if not format:
            return []
        text = self._task.generation.prefill + choice.text
        return [Checked(format, text, format.kind == "object", self._texts(choice, format))]

    def _checked_call(self, choice: Choice, call: Call) -> Checked:
        if not (tool := self._tools.get(call.name)):
            error = DocumentError("schema_mismatch", f"the output calls {show(call.name)}")
            raise _failure(error, call.arguments, "tools", self._transcript)
        format = Format("schema", tool.parameters, tool.param)
        return Checked(format, call.arguments, True, self._texts(choice, format), tool.grammar)

    def _texts(self, choice: Choice, format: Format) -> list[str] | None:
        """What the choice's `x-verbatim` strings may be copied from, if its format has any."""
        if format.text not in self._asks_verbatim:
            self._asks_verbatim[format.text] = VERBATIM in format.text
        if not self._asks_verbatim[format.text]:
            return None
        generation = self._task.generation
        if (prompt := choice.finish.choice // generation.n) not in self._own_texts:
            self._own_texts[prompt] = generation.own_texts(prompt)
        return self._own_texts[prompt]


def _failure(error: DocumentError, text: str, param: str, transcript: Transcript) -> ApiError:
    facts = {"reason": error.reason, "failed_generation": text, "usage": usage(transcript)}
    return ApiError("json_validate_failed", f"'{param}': {error}.", param, facts)
