"""`strictserve extract`: builds an extraction job from the flags, runs it, and prints a summary."""

import argparse
import json
import os
import pkgutil
import re
import sys
from pathlib import Path

import pydantic

from deployments.cli.batch import (
    EXIT_ALL_SUCCEEDED,
    EXIT_SOME_FAILED,
    EXIT_STOPPED,
    build_batch_job,
    run_until_signal,
)
from deployments.cli.schema_files import to_json_text
from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.extract.columns import ResultColumns
from deployments.jobs.extract.inputs import FolderInput, TableInput
from deployments.jobs.extract.job import ExtractionJob
from deployments.jobs.extract.output import OutputTable
from deployments.jobs.extract.schema import ExtractionSchema
from processors.errors import SchemaError
from processors.schema.source.envelopes import unwrap, wrapper_kind
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.schema_text import serialise

_PYTHON_NAME = re.compile(r"[\w.]+:[\w.]+")


def run_extract(arguments: argparse.Namespace) -> int:
    """Runs the subcommand, and returns one of the exit statuses of a batch job."""
    try:
        job = _build_job(arguments)
    except SchemaError as error:
        print(f"strictserve: {arguments.schema} is refused: {error}", file=sys.stderr)
        return EXIT_STOPPED
    except (JobError, OSError, ValueError) as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return EXIT_STOPPED
    except KeyboardInterrupt:
        return 130
    if stop_status := run_until_signal(job.run()):
        if job.counts.requests:
            print("The replies so far are kept. Run it again to do the rest.", file=sys.stderr)
        return stop_status
    print(_summary(job), file=sys.stderr)
    return EXIT_SOME_FAILED if job.counts.failed_rows else EXIT_ALL_SUCCEEDED


def _build_job(arguments: argparse.Namespace) -> ExtractionJob:
    input_path, output_path = arguments.input_path, arguments.output_path
    if output_path.resolve().is_relative_to(input_path.resolve()):
        raise JobError(f"{output_path} is the input, or inside it. Name another output")
    output = OutputTable(output_path, arguments.overwrite)
    schema = ExtractionSchema(_load_schema(arguments.schema))
    input: TableInput | FolderInput
    if input_path.is_dir():
        input = FolderInput(input_path, arguments.encoding)
    else:
        input = TableInput(input_path, arguments.column, arguments.encoding)
    return ExtractionJob(
        input=input,
        output=output,
        schema=schema,
        columns=ResultColumns(schema.fields, input.columns, arguments.min_confidence),
        prompt=arguments.prompt,
        model=arguments.model,
        max_tokens=arguments.max_tokens,
        url=arguments.url,
        batch=build_batch_job(arguments, str(output.requests_path), output.replies_path),
    )


def _load_schema(name: str) -> str:
    """Returns the JSON text of the one schema in a file, or of a pydantic class."""
    if _PYTHON_NAME.fullmatch(name) and not Path(name).exists():
        sys.path.append(os.getcwd())
        try:
            schema_class = pkgutil.resolve_name(name.replace(".py:", ":"))
            return serialise(pydantic.TypeAdapter(schema_class).json_schema())
        except Exception as error:  # Importing runs the user's code, which may raise anything.
            raise JobError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    try:
        text = to_json_text(data.decode("utf-8-sig"), name)
    except UnicodeError as error:
        raise JobError(f"{name} is not UTF-8: {error}") from None
    value = json.loads(text, parse_float=parse_float)
    if not (kind := wrapper_kind(value)):
        return text
    schemas = [each.schema for each in unwrap(value) if each.schema is not None]
    if len(schemas) != 1:
        raise JobError(f"{name} is {kind} with {len(schemas)} schemas, and a table needs one")
    return serialise(schemas[0])


def _summary(job: ExtractionJob) -> str:
    counts = job.counts
    lines = [
        f"Wrote {job.output.path}. Rows: {counts.rows:,}. To review: {counts.rows_to_review:,}. "
        f"Failed: {counts.failed_rows:,}. Requests in this run: {counts.requests:,}."
    ]
    if counts.rows_in_parts:
        lines.append(f"Long texts that were read in parts: {counts.rows_in_parts:,}.")
    if counts.failed_rows:
        lines.append("A request that failed is sent again only with --retry-failed.")
        lines.append(f"The first failure is in {printable_excerpt(counts.first_error, 400)}")
    if not job.schema.asks_verbatim:
        lines.append(
            'No value in the schema has "x-verbatim": true, so the model may invent values. '
            "Add it to those that are copied from the text."
        )
    return "\n".join(lines)
