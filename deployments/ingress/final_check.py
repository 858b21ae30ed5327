"""The final check: a choice is a success only once the client's own schema accepts it."""

from math import inf

from deployments.ingress import inline_validation
from deployments.ingress.dialects.common.writer import usage
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.jobs import DocumentToCheck, check_all
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Call, Choice, Transcript
from deployments.protocol.requests import Chat, Format, OnLength, ValidatedRequest
from processors.errors import DocumentError, shorten, show
from processors.schema.verbatim_keyword import VERBATIM


async def check(
    task: ValidatedRequest, transcript: Transcript, on_length: OnLength, pool: SandboxPool
) -> None:
    """Raises ApiError with the code `json_validate_failed`, or SandboxError."""
    documents: list[DocumentToCheck] = []
    finder = _DocumentFinder(task, transcript)
    for choice in transcript.choices:
        if choice.finish.reason != "truncated":
            documents += finder.documents(choice)
        elif on_length != "partial":
            raise _truncation_error(task, choice, transcript)
    weights = (each.check_weight for each in transcript.choices if each.checked_after is not None)
    if not documents or inline_validation.passes(documents, max(weights, default=inf)):
        return
    try:
        failed = await pool.run(check_all, documents)
    except LimitError as error:
        failed = 0, DocumentError("schema_mismatch", f"the output cannot be checked: {error}")
    if failed:
        index, reason = failed
        raise _failure(reason, documents[index].text, documents[index].format.param, transcript)


def refuse_altered(task: ValidatedRequest, transcript: Transcript) -> None:
    """Raises ApiError for the first value that a rule of the schema has altered."""
    for choice in transcript.choices:
        for pointer, keyword, demand, meant in choice.finish.altered:
            detail = (
                f"the model meant {show(meant)} at '{shorten(pointer)}', but '{keyword}' says that "
                f"the value must {demand}. Correct the input or loosen that rule, or set "
                "'json_options.on_altered' to 'accept' to get a value that fits in its place"
            )
            is_call = not pointer.startswith("/") and "#" in pointer
            param = task.format.param if task.format and not is_call else "tools"
            text = _last_document(choice)
            error = _failure(DocumentError("value_altered", detail), text, param, transcript)
            error.facts |= {"pointer": pointer, "keyword": keyword, "meant": meant}
            raise error


def _truncation_error(task: ValidatedRequest, choice: Choice, transcript: Transcript) -> ApiError:
    param = task.generation.budget_param
    detail = (
        f"the budget of {transcript.started.budget} tokens ended before the document did. "
        f"Raise '{param}'"
    )
    if not _has_client_grammar(task):
        detail += ", or set 'json_options.on_length' to 'close'"
    return _failure(DocumentError("truncated", detail), _last_document(choice), param, transcript)


def _last_document(choice: Choice) -> str:
    return choice.calls[-1].arguments if choice.calls else choice.text


def _has_client_grammar(task: ValidatedRequest) -> bool:
    """A reply under a client's GBNF or Lark grammar cannot be closed at its budget."""
    if task.format and task.format.kind in ("grammar", "gbnf"):
        return True
    return any(tool.is_callable and tool.grammar is not None for tool in task.tools)


class _DocumentFinder:
    """Pairs each text of a choice with the format that it must satisfy."""

    def __init__(self, task: ValidatedRequest, transcript: Transcript) -> None:
        self._task, self._transcript = task, transcript
        self._tools = {tool.name: tool for tool in task.tools if tool.is_callable}
        self._asks_verbatim: dict[str, bool] = {}  # cached by the schema's text
        self._sources: dict[int, list[str]] = {}  # cached by the prompt's index

    def documents(self, choice: Choice) -> list[DocumentToCheck]:
        if choice.calls:
            return [self._call_document(choice, call) for call in choice.calls]
        format, chat = self._task.format, self._task.generation.prompts
        if isinstance(chat, Chat) and chat.tool_choice == "required":
            error = DocumentError("not_json", "the output holds no call")
            raise _failure(error, choice.text, "tool_choice", self._transcript)
        if not format:
            return []
        text = self._task.generation.prefill + choice.text
        sources = self._verbatim_sources(choice, format)
        return [
            DocumentToCheck(
                format, text, needs_object=format.kind == "object", verbatim_sources=sources
            )
        ]

    def _call_document(self, choice: Choice, call: Call) -> DocumentToCheck:
        if not (tool := self._tools.get(call.name)):
            error = DocumentError("schema_mismatch", f"the output calls {show(call.name)}")
            raise _failure(error, call.arguments, "tools", self._transcript)
        format = Format("schema", tool.parameters, tool.param)
        return DocumentToCheck(
            format,
            call.arguments,
            needs_object=True,
            verbatim_sources=self._verbatim_sources(choice, format),
            input_grammar=tool.grammar,
        )

    def _verbatim_sources(self, choice: Choice, format: Format) -> list[str] | None:
        """What the choice's `x-verbatim` strings may be copied from, if its format has any."""
        if format.text not in self._asks_verbatim:
            self._asks_verbatim[format.text] = VERBATIM in format.text
        if not self._asks_verbatim[format.text]:
            return None
        generation = self._task.generation
        if (prompt := choice.finish.choice // generation.n) not in self._sources:
            self._sources[prompt] = generation.source_texts(prompt)
        return self._sources[prompt]


def _failure(error: DocumentError, text: str, param: str, transcript: Transcript) -> ApiError:
    facts = {"reason": error.reason, "failed_generation": text, "usage": usage(transcript)}
    return ApiError("json_validate_failed", f"'{param}': {error}.", param, facts)
