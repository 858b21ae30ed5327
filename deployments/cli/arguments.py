"""The command-line flags of `strictserve` and its subcommands."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from deployments.cli.defaults import CPU_MODEL, GPU_MODEL

_JSON_OPTION_HELP = "the option of this name in a request's json_options"


def _key_value_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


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
        "and `strictserve batch IN.jsonl OUT.jsonl` answers a file of requests.",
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
    add("--url", help="a running server's URL, ending in /v1 (default: start the service)")
    add("--retry-failed", action="store_true", help="drop OUT's errors, and do those rows again")
    add(
        "--redo-changed",
        action="store_true",
        help="replace the answers of rows whose request has changed (default: stop at them)",
    )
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
    add("model", nargs="?", help="a Hugging Face name or a path (default: the one the rows name)")
    add(
        "--replicas",
        type=_positive_integer,
        metavar="N",
        help="the number of model replicas (default: as many as the free GPUs hold)",
    )
    add("--port", type=int, help="the port to listen on (default: any free one)")
    _add_service_flags(add)
    return parser


def parse_batch_arguments(words: list[str]) -> argparse.Namespace:
    parser = _batch_parser()
    arguments = parser.parse_intermixed_args(words)
    if arguments.url is not None:
        for name in ("model", "replicas", "port", "engine", "adapter", "image_host"):
            if getattr(arguments, name):
                flag = "a model" if name == "model" else "--" + name.replace("_", "-")
                parser.error(f"{flag} is for a service that the job starts, so not for --url")
    return arguments
