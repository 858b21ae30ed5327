"""The promise: no choice is reported as a success until the client's own schema accepts it."""

from math import inf

from deployments.ingress import light_check
from deployments.ingress.api.writing import usage
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.jobs import Checked, check_all
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Choice, Transcript
from deployments.protocol.requests import Chat, Format, OnLength, Task, Tool
from processors.errors import DocumentError, show
from processors.schema.verbatim import VERBATIM


async def check(task: Task, transcript: Transcript, on_length: OnLength, pool: Pool) -> None:
    """Raises ApiError with the code `json_validate_failed`, or SandboxError."""
    documents: list[Checked] = []
    for choice in transcript.choices:
        if choice.finish.reason != "truncated":
            documents += _documents(task, choice, transcript)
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
    if not documents or light_check.passes(documents, max(weights, default=inf)):
        return
    try:
        failed = await pool.run(check_all, documents)
    except LimitError as error:
        failed = 0, DocumentError("schema_mismatch", f"the output cannot be checked: {error}")
    if failed:
        format, text, *_ = documents[failed[0]]
        raise _failure(failed[1], text, format.param, transcript)


def _has_own_grammar(task: Task) -> bool:
    """Then a reply cannot be closed."""
    if task.format and task.format.kind in ("grammar", "gbnf"):
        return True
    return any(tool.is_callable and tool.grammar is not None for tool in task.tools)


def _documents(task: Task, choice: Choice, transcript: Transcript) -> list[Checked]:
    generation, chat = task.generation, task.generation.prompts

    def checked(format: Format, text: str, needs_object: bool) -> Checked:
        prompt = choice.finish.choice // generation.n
        own_texts = generation.own_texts(prompt) if VERBATIM in format.text else None
        return Checked(format, text, needs_object, own_texts)

    def checked_call(tool: Tool, arguments: str) -> Checked:
        document = checked(Format("schema", tool.parameters, tool.param), arguments, True)
        return document._replace(input_grammar=tool.grammar)

    if not choice.calls:
        if isinstance(chat, Chat) and chat.tool_choice == "required":
            error = DocumentError("not_json", "the output holds no call")
            raise _failure(error, choice.text, "tool_choice", transcript)
        return (
            [checked(task.format, choice.text, task.format.kind == "object")] if task.format else []
        )
    tools = {tool.name: tool for tool in task.tools if tool.is_callable}
    for call in choice.calls:
        if call.name not in tools:
            error = DocumentError("schema_mismatch", f"the output calls {show(call.name)}")
            raise _failure(error, call.arguments, "tools", transcript)
    return [checked_call(tools[call.name], call.arguments) for call in choice.calls]


def _failure(error: DocumentError, text: str, param: str, transcript: Transcript) -> ApiError:
    facts = {"reason": error.reason, "failed_generation": text, "usage": usage(transcript)}
    return ApiError("json_validate_failed", f"'{param}': {error}.", param, facts)
