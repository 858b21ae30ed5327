"""The command-line flags of `strictserve` and its subcommands."""

import argparse
import codecs
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from deployments.cli.defaults import CPU_MODEL, GPU_MODEL

_JSON_OPTION_HELP = "the option of this name in a request's json_options"
_TABLE_HELP = "a CSV, TSV, JSON Lines or Parquet file"
DEFAULT_PROMPT = "Extract the data from the user's message, as JSON."


def _key_value_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.05")


def _error_rate(text: str) -> float:
    if (rate := _fraction(text)) < 1e-6:
        raise argparse.ArgumentTypeError("no number of rows can show so low an error rate")
    return rate


def _encoding(text: str) -> str:
    """Returns the codec's name. For UTF-8, it is the codec that skips a byte order mark."""
    try:
        "a".encode(text)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a known encoding") from None
    return "utf-8-sig" if codecs.lookup(text).name == "utf-8" else text


def _engine_argument(text: str) -> tuple[str, Any]:
    """Parses KEY=VALUE. The value is read as JSON if it is JSON, and otherwise as a string."""
    key, value = _key_value_pair(text)
    try:
        return key.replace("-", "_"), json.loads(value)
    except ValueError:
        return key.replace("-", "_"), value


def serve_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve",
        description="Serve one model on this machine, on a GPU if there is one.",
        epilog="`strictserve check SCHEMA.json` tests a schema with no server, "
        "`strictserve verify` tests a running server, "
        "`strictserve batch IN.jsonl OUT.jsonl` answers a file of requests, "
        "`strictserve extract IN OUT --schema FILE` turns texts into a table, "
        "and `strictserve score OUT EXPECTED` says how right that table is.",
    )
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        help=f"a Hugging Face name or a path (default: {GPU_MODEL}, or {CPU_MODEL} on a CPU)",
    )
    add("--port", type=int, default=8000, help="the port to listen on (default: %(default)s)")
    _add_service_flags(add)
    return parser


def _add_service_flags(add: Callable[..., object]) -> None:
    """Adds the flags that `strictserve` shares with a batch job that starts its own service."""
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs an API key or --allow-anonymous",
    )
    add(
        "--engine",
        type=_engine_argument,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a vLLM engine argument, such as max_model_len=4096; repeat it for more",
    )
    add(
        "--adapter",
        type=_key_value_pair,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="a LoRA adapter, which clients choose as the model NAME; repeat it for more",
    )
    add(
        "--tool-syntax",
        default="auto",
        metavar="FAMILY",
        help="how the model writes tool calls (default: detected from its chat template)",
    )
    add(
        "--image-host",
        action="append",
        default=[],
        metavar="HOST",
        help="a host that image URLs may point to, such as *.example.com; repeat it for more",
    )
    add(
        "--unknown-fields",
        choices=("refuse", "ignore"),
        default="refuse",
        help="what to do about a request field that is not known (default: %(default)s)",
    )
    add("--no-playground", action="store_true", help="do not serve the page at /playground")
    add("--no-stored-responses", action="store_true", help="store no replies of /v1/responses")
    add(
        "--api-key-file",
        type=Path,
        help="a file with one API key per line, used along with those in STRICTSERVE_API_KEYS",
    )
    add(
        "--allow-anonymous",
        action="store_true",
        help="without any API key, still listen beyond loopback and accept any Origin and Host",
    )
    add("--otlp-endpoint", metavar="URL", help="send traces to this OpenTelemetry collector")
    add("--verbose", action="store_true", help="show Ray's and vLLM's logs")


def check_parser() -> argparse.ArgumentParser:
    from processors.schema.layout import KeyOrder, Whitespace

    parser = argparse.ArgumentParser(
        "strictserve check",
        description="Say whether a schema is accepted, what is only checked afterwards, "
        "and the smallest budget that it needs. Warn of likely mistakes in it.",
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        default="-",
        help="JSON or YAML: a schema, a response format, a tool, a list of tools or a request "
        "(default: -, which is standard input)",
    )
    add(
        "--model",
        help="count the budget with this model's tokenizer (default: a bound for any model)",
    )
    add("--whitespace", choices=get_args(Whitespace), default="spaced", help=_JSON_OPTION_HELP)
    add("--key-order", choices=get_args(KeyOrder), default="auto", help=_JSON_OPTION_HELP)
    add("--extra-keys", action="store_true", help=_JSON_OPTION_HELP)
    return parser


def verify_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve verify",
        description="Check a running server's JSON mode, schemas, tools, streams and budgets, "
        "and time it under load. It sends the first key in STRICTSERVE_API_KEYS.",
    )
    add = parser.add_argument
    add(
        "--url",
        default="http://127.0.0.1:8000/v1",
        help="the server's URL, which ends in /v1 (default: %(default)s)",
    )
    add("--model", help="test only this model (default: all that the server lists)")
    add(
        "--clients",
        type=_positive_integer,
        default=16,
        help="concurrent clients in the load test (default: %(default)s)",
    )
    add(
        "--seconds",
        type=_positive_integer,
        default=20,
        help="the length of the load test (default: %(default)s)",
    )
    return parser


def _batch_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve batch",
        description="Answer a file of requests in OpenAI's batch format. Run again, it does only "
        "the rows that OUT lacks. It sends the first key in STRICTSERVE_API_KEYS or "
        "--api-key-file.",
        epilog="It exits with 0 if every row succeeded, with 1 if every row has its line and some "
        "are errors, and with 2 if it could not go on.",
    )
    add = parser.add_argument
    add(
        "input_path", metavar="IN", help="a file with one request per line, or - for standard input"
    )
    add("output_path", metavar="OUT", type=Path, help="the file to append the replies to")
    add("--retry-failed", action="store_true", help="drop OUT's errors, and do those rows again")
    add(
        "--redo-changed",
        action="store_true",
        help="replace the answers of rows whose request has changed (default: stop at them)",
    )
    add_to_service = _add_job_flags(parser)
    add_to_service(
        "model", nargs="?", help="a Hugging Face name or a path (default: the one the rows name)"
    )
    return parser


def _add_job_flags(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Adds the flags that `batch` and `extract` share. Returns the `add` of the service's group."""
    add = parser.add_argument
    add("--url", help="a running server's URL, ending in /v1 (default: start the service)")
    add(
        "--max-concurrency",
        type=_positive_integer,
        default=20_000,
        metavar="N",
        help="the most requests to have in flight (default: %(default)s)",
    )
    add(
        "--patience",
        type=_positive_integer,
        default=900,
        metavar="SECONDS",
        help="how long to wait for a server that has stopped working (default: %(default)s)",
    )
    add = parser.add_argument_group("the service, without --url").add_argument
    add(
        "--replicas",
        type=_positive_integer,
        metavar="N",
        help="the number of model replicas (default: as many as the free GPUs hold)",
    )
    add("--port", type=int, help="the port to listen on (default: any free one)")
    _add_service_flags(add)
    return add


def _refuse_service_flags_beside_url(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace
) -> None:
    for name in ("replicas", "port", "engine", "adapter", "image_host"):
        if arguments.url is not None and getattr(arguments, name):
            flag = "--" + name.replace("_", "-")
            parser.error(f"{flag} is for a service that the job starts, so not for --url")


def parse_batch_arguments(words: list[str]) -> argparse.Namespace:
    parser = _batch_parser()
    arguments = parser.parse_intermixed_args(words)
    if arguments.url is not None and arguments.model:
        parser.error("a model is for a service that the job starts, so not for --url")
    _refuse_service_flags_beside_url(parser, arguments)
    return arguments


def parse_extract_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "strictserve extract",
        description="Turn texts into a table of values, with each value's place in its text and "
        "its confidence. Run again, it asks only what it has not asked before.",
        epilog="It exits with 0 if every row succeeded, with 1 if the table has failed rows, and "
        "with 2 if it could not go on.",
    )
    parser.set_defaults(redo_changed=False)  # A changed request has a new id, so none is redone.
    add = parser.add_argument
    add(
        "input_path",
        metavar="IN",
        type=Path,
        help=f"{_TABLE_HELP}, or a folder of texts and images",
    )
    add("output_path", metavar="OUT", type=Path, help=f"{_TABLE_HELP} to write")
    add(
        "--schema",
        required=True,
        metavar="FILE",
        help="a file that `strictserve check` reads, or module:Class for pydantic",
    )
    add("--column", metavar="NAME", help="IN's column of texts (default: `text`, or the only one)")
    add(
        "--prompt",
        default=DEFAULT_PROMPT,
        metavar="TEXT",
        help="the instructions (default: %(default)s)",
    )
    add("--model", help="the model to start, or to ask at --url (default: the service's own)")
    add(
        "--min-confidence",
        type=_fraction,
        default=0.5,
        metavar="P",
        help="mark the values below this confidence for review (default: %(default)s)",
    )
    add(
        "--max-tokens",
        type=_positive_integer,
        metavar="N",
        help="the budget of each reply (default: the server's)",
    )
    add("--encoding", type=_encoding, default="utf-8", help="IN's encoding (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace OUT even if something else wrote it")
    add("--retry-failed", action="store_true", help="send the requests that failed before again")
    _add_job_flags(parser)
    arguments = parser.parse_args(words)
    _refuse_service_flags_beside_url(parser, arguments)
    if arguments.adapter:
        parser.error("serve the adapter with `strictserve`, and pass --url and its name as --model")
    return arguments


def score_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve score",
        description="Say how right a table from `strictserve extract` is, and from which "
        "confidence its values can pass without review.",
    )
    add = parser.add_argument
    add("output_path", metavar="OUT", type=Path, help="a table that `strictserve extract` wrote")
    add("expected_path", metavar="EXPECTED", type=Path, help=f"{_TABLE_HELP} of the right values")
    add("--against", type=Path, metavar="OTHER_OUT", help="another run's table to compare OUT with")
    add(
        "--max-error",
        type=_error_rate,
        default=0.05,
        metavar="RATE",
        help="the share of wrong values among those that pass (default: %(default)s)",
    )
    add(
        "--key",
        metavar="NAME",
        help="the column that identifies a row (default: the first that both tables have)",
    )
    add("--exact", action="store_true", help="count a text's case and punctuation too")
    add(
        "--encoding",
        type=_encoding,
        default="utf-8",
        help="EXPECTED's encoding (default: %(default)s)",
    )
    return parser
