"""The `strictserve` command."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from deployments.cli.defaults import CPU_MODEL, GPU_MODEL

_AS_IN_A_REQUEST = "as in a request's json_options"


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _engine_argument(text: str) -> tuple[str, Any]:
    key, value = _pair(text)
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
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    _add_service_flags(add)
    return parser


def _add_service_flags(add: Callable[..., object]) -> None:
    add("--host", default="127.0.0.1", help="beyond loopback, a key or --allow-anonymous is needed")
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
        type=_pair,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="a LoRA adapter, which clients choose as the model NAME; repeat it for more",
    )
    add(
        "--tool-syntax",
        default="auto",
        metavar="FAMILY",
        help="how the model writes calls (default: read off its chat template)",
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
    add("--no-stored-responses", action="store_true", help="keep nothing for /v1/responses")
    add("--api-key-file", type=Path, help="one key a line; STRICTSERVE_API_KEYS also holds keys")
    add(
        "--allow-anonymous",
        action="store_true",
        help="with no key, listen beyond loopback, and answer any Origin and Host",
    )
    add("--otlp-endpoint", metavar="URL", help="send traces to this OpenTelemetry collector")
    add("--verbose", action="store_true", help="show Ray's and vLLM's logs")


def _check_parser() -> argparse.ArgumentParser:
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
    add("--model", help="count the budget with this model's tokenizer, and not as a bound for any")
    add("--whitespace", choices=get_args(Whitespace), default="spaced", help=_AS_IN_A_REQUEST)
    add("--key-order", choices=get_args(KeyOrder), default="auto", help=_AS_IN_A_REQUEST)
    add("--extra-keys", action="store_true", help=_AS_IN_A_REQUEST)
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _verify_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve verify",
        description="Check a running server's JSON mode, schemas, tools, streams and budgets, "
        "and time it under load. It sends the first key in STRICTSERVE_API_KEYS.",
    )
    add = parser.add_argument
    add("--url", default="http://127.0.0.1:8000/v1", help="ends in /v1 (default: %(default)s)")
    add("--model", help="only this one (default: each that the server lists)")
    add("--clients", type=_count, default=16, help="of the load (default: %(default)s)")
    add("--seconds", type=_count, default=20, help="of the load (default: %(default)s)")
    return parser


def batch_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "strictserve batch",
        description="Answer a file of requests in OpenAI's batch format. Run again, it does only "
        "the rows that OUT lacks. It sends the first key in STRICTSERVE_API_KEYS or "
        "--api-key-file.",
        epilog="It exits with 0 if every row succeeded, with 1 if every row has its line and some "
        "are errors, and with 2 if it could not go on.",
    )
    add = parser.add_argument
    add("source", metavar="IN", help="one request a line; - is standard input")
    add("target", metavar="OUT", type=Path, help="one reply a line, added to what is there")
    add("--url", help="of a running server; it ends in /v1 (default: start the service)")
    add("--retry-failed", action="store_true", help="drop OUT's errors, and do those rows again")
    add(
        "--redo-changed",
        action="store_true",
        help="replace the answers of rows whose request has changed (default: stop at them)",
    )
    add(
        "--max-concurrency",
        type=_count,
        default=20_000,
        metavar="N",
        help="requests in flight, if the server takes so many (default: %(default)s)",
    )
    add(
        "--patience",
        type=_count,
        default=900,
        metavar="SECONDS",
        help="how long to wait for a server that has stopped working (default: %(default)s)",
    )
    add = parser.add_argument_group("the service, without --url").add_argument
    add("model", nargs="?", help="a Hugging Face name or a path (default: the one the rows name)")
    add("--replicas", type=_count, metavar="N", help="(default: as many as the free GPUs hold)")
    add("--port", type=int, help="(default: any free one)")
    _add_service_flags(add)
    return parser


def _batch_arguments(words: list[str]) -> argparse.Namespace:
    parser = batch_parser()
    arguments = parser.parse_intermixed_args(words)
    if arguments.url is not None:
        for name in ("model", "replicas", "port", "engine", "adapter", "image_host"):
            if getattr(arguments, name):
                flag = "a model" if name == "model" else "--" + name.replace("_", "-")
                parser.error(f"{flag} is for a service that the job starts, so not for --url")
    return arguments


def main() -> None:
    if sys.argv[1:2] == ["batch"]:
        from deployments.cli.batch import batch

        sys.exit(batch(_batch_arguments(sys.argv[2:])))
    if sys.argv[1:2] == ["check"]:
        parser = _check_parser()
        if not sys.argv[2:] and sys.stdin.isatty():
            parser.error("name a file, or pipe one in")
        from deployments.cli.check import check

        sys.exit(check(**vars(parser.parse_args(sys.argv[2:]))))
    if sys.argv[1:2] == ["verify"]:
        from deployments.cli.verify import verify

        sys.exit(verify(**vars(_verify_parser().parse_args(sys.argv[2:]))))
    arguments = serve_parser().parse_args()
    from deployments.cli.serve import launch

    sys.exit(launch(arguments, CPU_MODEL, GPU_MODEL))
