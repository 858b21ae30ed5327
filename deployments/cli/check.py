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

from deployments.cli.schema_files import as_json
from deployments.ingress.sandbox.errors import LimitError, SandboxError
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.limits import CPU_SECONDS, MEMORY_MB
from deployments.protocol.requests import Format, GrammarSpec, Tool
from processors import Constraint, SchemaError, Vocabulary
from processors.compile import shortest_document
from processors.errors import shorten, show
from processors.schema.grammar import Grammar
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema, serialise
from processors.schema.source.envelopes import Envelope, refuse_wrapper, unwrap, wrapper_kind
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.lint import likely_mistakes

T = TypeVar("T")


def check(
    file: str, model: str | None, whitespace: Whitespace, key_order: KeyOrder, extra_keys: bool
) -> int:
    """The exit status: 0 if every schema is accepted, 1 if not, 2 if it cannot tell."""
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        text = data.decode("utf-8-sig")
        vocabulary = _vocabulary(model) if model else None
    except UnicodeError as error:
        print(f"strictserve: the input is not UTF-8: {error}", file=sys.stderr)
        return 2
    except (OSError, ValueError) as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    spec = partial(GrammarSpec, whitespace=whitespace, extra_keys=extra_keys, key_order=key_order)

    async def run() -> bool:
        pool = Pool(1, CPU_SECONDS, MEMORY_MB)
        try:
            return await _Checker(pool, spec, vocabulary).check_file(text, file)
        finally:
            await pool.close()

    try:
        return 0 if asyncio.run(run()) else 1
    except SandboxError as error:
        print(f"strictserve: the sandbox failed: {error}", file=sys.stderr)
        return 2


@dataclass
class _Checker:
    """Prints its findings, and returns whether all was accepted."""

    pool: Pool
    spec_for: Callable[[Format | tuple[Tool, ...]], GrammarSpec]
    vocabulary: Vocabulary | None

    async def check_file(self, text: str, file: str) -> bool:
        try:
            value = json.loads(await self._in_sandbox(as_json, text, file), parse_float=parse_float)
        except SchemaError as error:
            print(f"Refused ({error.code}): {error.detail}")
            return False
        if not (kind := wrapper_kind(value)):
            return await self._check_schema(Envelope("", value), indent="")
        found = list(unwrap(value))
        print(f"This is {kind}, with {len(found) or 'no'} schema{'s' * (len(found) > 1)}.")
        refused = 0
        for wrapped in found:
            owner = "" if wrapped.tool is None else f", the arguments of {show(wrapped.tool)}"
            print(f"\n#{shorten(wrapped.pointer)}{owner}:")
            refused += not await self._check_schema(wrapped, indent="  ")
        if len(found) > 1:
            print(f"\n{len(found) - refused} accepted, {refused} refused.")
        return bool(found) and not refused

    async def _check_schema(self, wrapped: Envelope, indent: str) -> bool:
        try:
            lines, is_accepted = ["Accepted.", *await self._describe(wrapped)], True
        except SchemaError as error:
            lines, is_accepted = [f"Refused ({error.code}) {error}"], False
        for line in lines:
            print(indent + line, flush=True)
        return is_accepted

    async def _describe(self, wrapped: Envelope) -> list[str]:
        """Raises SchemaError."""
        if wrapped.schema is None and wrapped.pointer:
            raise SchemaError("invalid_schema", "a schema belongs here, and there is none")
        text, tool = serialise(wrapped.schema), wrapped.tool
        refuse_wrapper(text, tool)
        subject = Format("schema", text, "") if tool is None else (Tool(tool, text, "", True),)
        compiled = await self._in_sandbox(compile_spec, "", self.spec_for(subject))
        own = (each.removeprefix(f"{tool}#") for each in compiled.checked_after)
        lines = ["Only checked afterwards: " + (", ".join(f"#{each}" for each in own) or "nothing")]
        if not wrapped.is_implied:
            lines += await self._in_sandbox(_remarks, text, tool)
        if tool is None:  # a call's length depends on how the model's family writes one
            lines += self._shortest(pickle.loads(compiled.grammar))
        return lines

    def _shortest(self, grammar: Grammar) -> list[str]:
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


def _remarks(text: str, tool: str | None) -> list[str]:
    source = ClientSchema(text, tool)
    return [
        f"{kind} at #{shorten(pointer)}: {shorten(detail)}"
        for kind, remarks in (
            ("Warning", likely_mistakes(source)),
            ("Took a liberty", source.liberties),
        )
        for pointer, detail in remarks
    ]


def _vocabulary(model: str) -> Vocabulary:
    from transformers import AutoTokenizer

    return Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(model))
