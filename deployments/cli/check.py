"""`strictserve check`: compiles a schema as the server would, under the server's default limits."""

import asyncio
import pickle
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import cast

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.ingress.sandbox.pool import LimitError, Pool
from deployments.protocol.limits import CPU_SECONDS, MEMORY_MB
from deployments.protocol.requests import Compiled, Format, GrammarSpec
from processors import Constraint, SchemaError, Vocabulary
from processors.compile import shortest_document
from processors.errors import shorten
from processors.schema.layout import Whitespace
from processors.schema.source import Liberty, liberties_taken


def check(schema: Path, model: str | None, whitespace: Whitespace, extra_keys: bool) -> int:
    """The exit status: 0 if the schema is accepted, 1 if not, 2 if something cannot be read."""
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        text = schema.read_text(encoding="utf-8-sig")
        vocabulary = _vocabulary(model) if model else None
    except UnicodeError as error:
        print(f"strictserve: {schema} is not UTF-8: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    try:
        compiled, liberties = asyncio.run(_compile(text, whitespace, extra_keys))
    except SchemaError as error:
        print(f"Refused ({error.code}) {error}")
        return 1
    grammar = pickle.loads(compiled.grammar)
    print("Accepted.")
    print(
        "Only checked afterwards:", ", ".join(f"#{p}" for p in compiled.checked_after) or "nothing"
    )
    for pointer, reading in liberties:
        print(f"Took a liberty at #{shorten(pointer)}: {shorten(reading)}")
    if vocabulary:
        constraint = Constraint(grammar, vocabulary)
        document, budget = constraint.shortest_ending.text, f"{constraint.smallest_budget} tokens"
    else:
        document = shortest_document(grammar)
        budget = f"at most {len(document)} tokens (--model gives a model's own count)"
    print("Smallest budget:", budget)
    print("Shortest document:", shorten(document.decode()))
    return 0


async def _compile(
    text: str, whitespace: Whitespace, extra_keys: bool
) -> tuple[Compiled, list[Liberty]]:
    spec = GrammarSpec(Format("schema", text, ""), whitespace, extra_keys)
    pool = Pool(1, CPU_SECONDS, MEMORY_MB)
    try:
        compiled = await pool.run(compile_spec, "", spec)
        return compiled, await pool.run(liberties_taken, text)
    except LimitError as error:
        raise SchemaError("schema_too_complex", str(error)) from None
    finally:
        await pool.close()


def _vocabulary(model: str) -> Vocabulary:
    from transformers import AutoTokenizer

    return Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(model))
