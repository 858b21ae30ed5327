"""Compares strictserve with vLLM's own server, on the same engine, model and prompts."""

import argparse
import json
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean, median
from typing import Any

from benchmarks import load, servers
from benchmarks.chart import draw
from benchmarks.common import print_table
from benchmarks.load import Target
from benchmarks.rounds import interleave, median_and_range, ratios
from benchmarks.workloads import EXTRACTION, WORKLOADS, Case, Workload

DOCUMENTS_BY_CLIENTS = {1: 4, 8: 16}  # how many documents a run has, for each number of clients
FULL_BATCH = 128  # sequences
# vLLM does not show the schema to the model, so a fair comparison does not either.
SAME_PROMPT = {"json_options": {"schema_in_prompt": False}}
SERVE_OPTIONS = {
    "strictserve": {},
    "no gRPC from the proxy": {"RAY_SERVE_PROXY_USE_GRPC": "0"},
    "Serve's defaults": {"RAY_SERVE_PROXY_USE_GRPC": "0", "RAY_SERVE_THROUGHPUT_OPTIMIZED": "0"},
}


def start_ours(stack: ExitStack, engine: dict[str, Any], name: str = "strictserve") -> Target:
    server = stack.enter_context(servers.one_model("m", engine, SERVE_OPTIONS[name]))
    return Target(name, server.url, "m", SAME_PROMPT)


def start_stock(stack: ExitStack, name: str, engine: dict[str, Any]) -> Target:
    port = servers.free_port()
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server"]
    basics = {
        "model": servers.SMALL_MODEL,
        "served_model_name": "m",
        "host": "127.0.0.1",
        "port": port,
    }
    for key, value in (basics | engine).items():
        command.append(f"--{key.replace('_', '-')}")
        if value is not True:
            command.append(value if isinstance(value, str) else json.dumps(value))
    server = stack.enter_context(servers.started(command, port))
    server.wait_for("/health")
    return Target(name, server.url, "m", {})


def _cases(workload: Workload, random: Random, count: int) -> list[Case]:
    return [workload.case(random) for _ in range(count)]


def _run_documents(
    workload: Workload, clients: int, count: int, target: Target, random: Random
) -> load.DocumentsResult:
    cases = _cases(workload, Random(f"{random.random()} {clients}"), count)
    return load.documents(target, workload.schema, cases, clients)


def compare_documents(targets: list[Target], rounds: int, chart: Path | None) -> None:
    """Compares valid documents per second. The first target is ours, and the others are peers."""
    for target in targets:  # Have every server compile every schema before it is timed.
        for workload in WORKLOADS:
            _run_documents(workload, 2, 2, target, Random(-1))
    gains: dict[int, dict[str, list[list[float]]]] = {}
    for clients, count in DOCUMENTS_BY_CLIENTS.items():
        rows: list[list[object]] = []
        gains[clients] = {}
        for workload in WORKLOADS:
            results = interleave(targets, rounds, partial(_run_documents, workload, clients, count))
            rates = [[each.rate for each in runs] for runs in results]
            gain = [ratios(rates[0], theirs) for theirs in rates[1:]]
            gains[clients][workload.name] = gain
            tokens = [sum(each.tokens for each in runs) for runs in results]
            forced = sum(each.forced_tokens for each in results[0]) / tokens[0]
            valid = [sum(v is not None for each in runs for v in each.values) for runs in results]
            rows.append(
                [
                    workload.name,
                    f"{forced:.0%}",
                    " / ".join(map(str, valid)),
                    " / ".join(f"{n / max(v, 1):.0f}" for n, v in zip(tokens, valid, strict=True)),
                    median_and_range(rates[0]),
                    *map(median_and_range, gain),
                ]
            )
        means = [
            geometric_mean(median(gain[i]) for gain in gains[clients].values())
            for i in range(len(targets) - 1)
        ]
        rows.append(["geometric mean", "", "", "", "", *(f"{mean:.2f}" for mean in means)])
        header = [f"{clients} at a time", "forced", f"valid of {rounds * count}", "tokens each"]
        print_table([*header, "documents/s", *(f"x {target.name}" for target in targets[1:])], rows)
    if chart:
        draw(gains, [target.name for target in targets[1:]], chart)


def compare_accuracy(targets: list[Target], count: int = 48) -> None:
    with_schema_shown = targets[0]._replace(name="strictserve, schema shown", extra={})
    cases, rows = _cases(EXTRACTION, Random("accuracy"), count), []
    for target in (*targets, with_schema_shown):
        result = load.documents(target, EXTRACTION.schema, cases, 8)
        is_right = [
            (value or {}).get(field) == right
            for case, value in zip(cases, result.values, strict=True)
            for field, right in (case.answer or {}).items()
        ]
        rows.append([target.name, f"{sum(is_right) / len(is_right):.1%}", f"{result.rate:.2f}"])
    print_table([f"extraction of {count} people", "fields right", "documents/s"], rows)


def compare_confidence(target: Target, rounds: int) -> None:
    options = SAME_PROMPT["json_options"] | {"confidence": True}
    with_confidence = target._replace(extra={"json_options": options})
    speed_ratios = {}
    for workload in WORKLOADS:
        _run_documents(workload, 2, 2, with_confidence, Random(-1))
        results = interleave(
            [with_confidence, target], rounds, partial(_run_documents, workload, 8, 8)
        )
        speed_ratios[workload.name] = ratios(*([each.rate for each in runs] for runs in results))
    rows = [[name, median_and_range(each)] for name, each in speed_ratios.items()]
    rows.append(["geometric mean", f"{geometric_mean(map(median, speed_ratios.values())):.2f}"])
    print_table(["8 at a time", "documents/s with confidence, over without"], rows)


def compare_streams(targets: list[Target], model: str, rounds: int, length: int) -> None:
    def stream(target: Target, random: Random) -> float:
        prompts = [f"Tell story number {random.randrange(10**6)}." for _ in range(32)]
        return load.streamed_tokens_per_second(target, prompts, length)

    def time_first_token(schema: dict[str, Any] | None, target: Target, random: Random) -> float:
        return load.first_token_ms(
            target, schema, EXTRACTION.case(Random(f"{random.random()}{schema}"))
        )

    interleave(targets, 1, stream)
    rates = interleave(targets, rounds, stream)
    rows = [
        [
            "streamed tokens/s, 32 clients",
            *(median_and_range(each, 0) for each in rates),
            f"x {median_and_range(ratios(rates[0], rates[-1]))}",
        ]
    ]
    for name, schema in {"known schema": EXTRACTION.schema, "no schema": None}.items():
        times_ms = [each[1:] for each in interleave(targets, 21, partial(time_first_token, schema))]
        delays = [ours - theirs for ours, theirs in zip(times_ms[0], times_ms[-1], strict=True)]
        rows.append(
            [
                f"ms to the first token, {name}",
                *(median_and_range(each, 0) for each in (*times_ms, delays)),
            ]
        )
    print_table([model, *(target.name for target in targets), "the first against the last"], rows)


def compare_fairness(target: Target, rounds: int) -> None:
    """Times a short reply beside a full batch of many requests, and of one request's choices."""
    loads = {"127 requests": (FULL_BATCH - 1, 1), "one request with n=128": (1, FULL_BATCH)}
    times_ms = [
        [load.reply_ms_under_load(target, *each) for each in loads.values()] for _ in range(rounds)
    ]
    ordinary, many = zip(*times_ms, strict=True)
    cells = [
        median_and_range(ordinary, 0),
        median_and_range(many, 0),
        median_and_range(ratios(many, ordinary)),
    ]
    print_table(["beside", *loads, "ratio"], [["ms for a reply of 16 tokens", *cells]])


def real_model(stack: ExitStack, arguments: argparse.Namespace) -> None:
    engine = servers.CPU_ENGINE
    no_whitespace = {
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True}
    }
    targets = [
        start_ours(stack, engine),
        start_stock(stack, "stock", engine),
        start_stock(stack, "stock, no whitespace", engine | no_whitespace),
    ]
    compare_documents(targets, arguments.rounds, arguments.chart)
    compare_accuracy(targets)


def real_streams(stack: ExitStack, arguments: argparse.Namespace) -> None:
    engine = servers.CPU_ENGINE
    targets = [start_ours(stack, engine), start_stock(stack, "stock", engine)]
    compare_streams(targets, "SmolLM2-135M", 2 * arguments.rounds, 32)


def dummy_model(stack: ExitStack, arguments: argparse.Namespace) -> None:
    engine = servers.DUMMY_ENGINE
    targets = [start_ours(stack, engine), start_stock(stack, "stock", engine)]
    compare_streams(targets, "one-layer dummy", 2 * arguments.rounds, 128)


def confidence(stack: ExitStack, arguments: argparse.Namespace) -> None:
    compare_confidence(start_ours(stack, servers.CPU_ENGINE), arguments.rounds)


def fair_shares(stack: ExitStack, arguments: argparse.Namespace) -> None:
    target = start_ours(stack, servers.DUMMY_ENGINE | {"max_num_seqs": FULL_BATCH})
    compare_fairness(target, 2 * arguments.rounds)


def serve_options(stack: ExitStack, arguments: argparse.Namespace) -> None:
    targets = [start_ours(stack, servers.DUMMY_ENGINE, name) for name in SERVE_OPTIONS]
    compare_streams(targets, "one-layer dummy", 2 * arguments.rounds, 128)


def main() -> None:
    parts = {
        "real": real_model,
        "streams": real_streams,
        "dummy": dummy_model,
        "confidence": confidence,
        "shares": fair_shares,
        "options": serve_options,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    arguments = parser.parse_args()
    for name in arguments.only:
        with ExitStack() as stack:
            parts[name](stack, arguments)


if __name__ == "__main__":
    main()
