"""Compiles a request's constraints, and builds what a replica is sent."""

from dataclasses import replace
from typing import NamedTuple

from deployments.ingress.compiler import Compiler
from deployments.ingress.respacing import is_respaced, masked_whitespace
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import (
    Chat,
    Compiled,
    Format,
    GrammarSpec,
    ReplicaRequest,
    Tool,
    ValidatedRequest,
)
from deployments.tenancy.request_context import current_context

MAX_BROKEN_TOOLS = 32  # Each that is left out costs another compile.


class PreparedRequest(NamedTuple):
    request: ReplicaRequest
    document: Compiled | None
    calls: Compiled | None
    left_out: list[str]  # the paths of the tools that do not compile


def grammar_spec(subject: Format | tuple[Tool, ...], options: JsonOptions) -> GrammarSpec:
    whitespace = masked_whitespace(options)
    return GrammarSpec(subject, whitespace, options.extra_keys, key_order=options.key_order)


async def prepare(
    task: ValidatedRequest,
    options: JsonOptions,
    compiler: Compiler,
    adapter: str | None,
    must_inline: bool = False,
) -> PreparedRequest:
    """A grammar is sent inline if it is new, or with `must_inline`. Raises ApiError."""
    generation, prompts = task.generation, task.generation.prompts
    inline_grammars: list[Compiled] = []
    document = calls = None
    broken: list[Tool] = []
    if task.format:
        document, is_new = await compiler.compile(_document_spec(task, task.format, options))
        inline_grammars += [document] if is_new or must_inline else []
    if isinstance(prompts, Chat) and task.tools:
        spec = grammar_spec(task.tools, options)._replace(parallel_calls=prompts.parallel_calls)
        grammar, is_new, broken = await _compile_sound_tools(compiler, spec, task.tools)
        if prompts.tool_choice != "none":
            calls = grammar
            inline_grammars += [calls] if is_new or must_inline else []
        if names := {tool.name for tool in broken}:
            shown = [tool for tool in prompts.tools if tool["function"]["name"] not in names]
            generation = replace(generation, prompts=replace(prompts, tools=shown))
    has_token_ids = not isinstance(prompts, Chat) and not all(isinstance(p, str) for p in prompts)
    if has_token_ids and document and document.asks_verbatim:
        raise field_error("invalid_value", "prompt", "`x-verbatim` needs text, not token ids")
    request = ReplicaRequest(
        generation,
        on_length=options.on_length,
        schema_in_prompt=options.schema_in_prompt,
        document_key=document.key if document else None,
        calls_key=calls.key if calls else None,
        inline_grammars=tuple(inline_grammars),
        confidence=options.confidence,
        mark_forced=options.mark_forced,
        adapter=adapter,
        tenant=current_context().tenant,
        on_altered=options.on_altered,
        choose=options.choose,
    )
    return PreparedRequest(request, document, calls, list(map(_path_of, broken)))


def _document_spec(task: ValidatedRequest, format: Format, options: JsonOptions) -> GrammarSpec:
    spec = grammar_spec(format, options)
    if is_respaced(task, options):
        spec = spec._replace(whitespace="flexible")
    if task.generation.prefill:  # The client has chosen a layout and an order of keys.
        spec = spec._replace(
            whitespace="flexible" if options.whitespace == "auto" else spec.whitespace,
            key_order="any" if options.key_order == "auto" else spec.key_order,
        )
    return spec


async def _compile_sound_tools(
    compiler: Compiler, spec: GrammarSpec, tools: tuple[Tool, ...]
) -> tuple[Compiled, bool, list[Tool]]:
    """Returns the grammar, whether it is new, and the tools that it had to leave out.

    A tool's error is raised if no other tool could take its place, as when the request forces it.
    """
    broken: list[Tool] = []
    while True:
        try:
            return *await compiler.compile(spec._replace(subject=tools)), broken
        except ApiError as error:
            faulty = next((tool for tool in tools if tool.param == error.param), None)
            if faulty is None or len(broken) == MAX_BROKEN_TOOLS:
                raise
            tools = tuple(tool for tool in tools if tool is not faulty)
            if not tools or (faulty.is_callable and not any(tool.is_callable for tool in tools)):
                raise
            broken.append(faulty)


def _path_of(tool: Tool) -> str:
    """Turns `tools[1].function.parameters` or `tools[1].input_schema` into `tools[1]`."""
    return tool.param.rpartition(".")[0].removesuffix(".function").removesuffix(".custom")
