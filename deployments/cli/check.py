"""`strictserve check`: compiles schemas as the server would, under the server's default limits."""

import asyncio
import json
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TypeVar, cast

from deployments.cli.schema_files import to_json_text
from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.limits import CPU_SECONDS, MEMORY_MB
from deployments.protocol.requests import Format, GrammarSpec, Tool
from processors import Constraint, SchemaError, Vocabulary
from processors.compile import shortest_document
from processors.errors import shorten, show
from processors.schema.grammar import Grammar
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.envelopes import Envelope, refuse_wrapper, unwrap, wrapper_kind
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.lint import likely_mistakes
from processors.schema.source.schema_text import serialise

T = TypeVar("T")


def run_check(
    file: str, model: str | None, whitespace: Whitespace, key_order: KeyOrder, extra_keys: bool
) -> int:
    """Returns the exit status: 0 if every schema is accepted, 1 if not, and 2 if it cannot tell."""
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        text = data.decode("utf-8-sig")
        vocabulary = _load_vocabulary(model) if model else None
    except UnicodeError as error:
        print(f"strictserve: the input is not UTF-8: {error}", file=sys.stderr)
        return 2
    except (OSError, ValueError) as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    spec = partial(GrammarSpec, whitespace=whitespace, extra_keys=extra_keys, key_order=key_order)

    async def run() -> bool:
        pool = SandboxPool(1, CPU_SECONDS, MEMORY_MB)
        try:
            return await _SchemaChecker(pool, spec, vocabulary).check_file(text, file)
        finally:
            await pool.close()

    try:
        return 0 if asyncio.run(run()) else 1
    except SandboxError as error:
        print(f"strictserve: the sandbox failed: {error}", file=sys.stderr)
        return 2


@dataclass
class _SchemaChecker:
    """Compiles schemas in the sandbox, and prints what it finds out about each."""

    pool: SandboxPool
    make_spec: Callable[[Format | tuple[Tool, ...]], GrammarSpec]
    vocabulary: Vocabulary | None

    async def check_file(self, text: str, file: str) -> bool:
        """Returns whether the file holds at least one schema, and all of them are accepted."""
        try:
            json_text = await self._in_sandbox(to_json_text, text, file)
            value = json.loads(json_text, parse_float=parse_float)
        except SchemaError as error:
            print(f"Refused ({error.code}): {error.detail}")
            return False
        if not (kind := wrapper_kind(value)):
            return await self._check_schema(Envelope("", value), indent="")
        envelopes = list(unwrap(value))
        noun = "schemas" if len(envelopes) > 1 else "schema"
        print(f"This is {kind}, with {len(envelopes) or 'no'} {noun}.")
        refused = 0
        for envelope in envelopes:
            tool = envelope.tool
            tool_note = "" if tool is None else f", the arguments of {show(tool)}"
            print(f"\n#{shorten(envelope.pointer)}{tool_note}:")
            if not await self._check_schema(envelope, indent="  "):
                refused += 1
        if len(envelopes) > 1:
            print(f"\n{len(envelopes) - refused} accepted, {refused} refused.")
        return bool(envelopes) and not refused

    async def _check_schema(self, envelope: Envelope, indent: str) -> bool:
        """Prints the report on one schema, and returns whether the schema is accepted."""
        try:
            lines, is_accepted = ["Accepted.", *await self._compile_and_describe(envelope)], True
        except SchemaError as error:
            lines, is_accepted = [f"Refused ({error.code}) {error}"], False
        for line in lines:
            print(indent + line, flush=True)
        return is_accepted

    async def _compile_and_describe(self, envelope: Envelope) -> list[str]:
        """Returns the lines of the report on an accepted schema, or raises SchemaError."""
        if envelope.schema is None and envelope.pointer:
            raise SchemaError("invalid_schema", "a schema belongs here, and there is none")
        text, tool = serialise(envelope.schema), envelope.tool
        refuse_wrapper(text, tool)
        subject = Format("schema", text, "") if tool is None else (Tool(tool, text, "", True),)
        compiled = await self._in_sandbox(compile_spec, "", self.make_spec(subject))
        pointers = ["#" + each.removeprefix(f"{tool}#") for each in compiled.checked_after]
        lines = ["Only checked afterwards: " + (", ".join(pointers) or "nothing")]
        if not envelope.is_implied:
            lines += await self._in_sandbox(_warnings_and_liberties, text, tool)
        if tool is None:  # A tool call's length depends on the model's family, so none is given.
            lines += self._describe_shortest_document(pickle.loads(compiled.grammar))
        return lines

    def _describe_shortest_document(self, grammar: Grammar) -> list[str]:
        if self.vocabulary:
            constraint = Constraint(grammar, self.vocabulary)
            document = constraint.shortest_ending.text
            budget = f"{constraint.smallest_budget} tokens"
        else:
            document = shortest_document(grammar)
            budget = f"at most {len(document)} tokens (--model gives a model's own count)"
        return [f"Smallest budget: {budget}", f"Shortest document: {shorten(document.decode())}"]

    async def _in_sandbox(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self.pool.run(function, *arguments)
        except LimitError as error:
            raise SchemaError("schema_too_complex", str(error)) from None


def _warnings_and_liberties(text: str, tool: str | None) -> list[str]:
    source = ClientSchema(text, tool)
    return [
        f"{kind} at #{shorten(pointer)}: {shorten(detail)}"
        for kind, remarks in (
            ("Warning", likely_mistakes(source)),
            ("Took a liberty", source.liberties),
        )
        for pointer, detail in remarks
    ]


def _load_vocabulary(model: str) -> Vocabulary:
    from transformers import AutoTokenizer

    return Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(model))
