"""strictserve beside vLLM's own server: the same engine, model and prompts, taking turns."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean, median
from typing import Any, TypeVar

from tqdm import tqdm

from benchmarks import load, servers
from benchmarks.chart import draw
from benchmarks.common import print_table
from benchmarks.load import Target
from benchmarks.workloads import EXTRACTION, WORKLOADS, Case, Workload

T = TypeVar("T")

CASES = {1: 4, 8: 16}  # documents in one turn, by the number of clients
SLOTS = 128  # sequences in a full batch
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
    place = {
        "model": servers.SMALL_MODEL,
        "served_model_name": "m",
        "host": "127.0.0.1",
        "port": port,
    }
    for key, value in (place | engine).items():
        command.append(f"--{key.replace('_', '-')}")
        command += [] if value is True else [value if isinstance(value, str) else json.dumps(value)]
    server = stack.enter_context(servers.started(command, port))
    server.wait_for("/health")
    return Target(name, server.url, "m", {})


def take_turns(
    targets: Sequence[Target], rounds: int, measure: Callable[[Target, Random], T]
) -> list[list[T]]:
    """For each target, one result a round. The order rotates, and a round has one seed."""
    results: list[list[T]] = [[] for _ in targets]
    for turn in tqdm(range(rounds * len(targets)), leave=False, mininterval=10):
        seed, place = divmod(turn, len(targets))
        index = (seed + place) % len(targets)
        results[index].append(measure(targets[index], Random(seed)))
    return results


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / b if b else float("inf") for a, b in zip(ours, theirs, strict=True)]


def _cases(workload: Workload, random: Random, count: int) -> list[Case]:
    return [workload.case(random) for _ in range(count)]


def _turn(
    workload: Workload, clients: int, count: int, target: Target, random: Random
) -> load.Documents:
    cases = _cases(workload, Random(f"{random.random()} {clients}"), count)
    return load.documents(target, workload.schema, cases, clients)


def compare_documents(targets: list[Target], rounds: int, chart: Path | None) -> None:
    for target in targets:  # every server has compiled every schema before it is timed
        for workload in WORKLOADS:
            _turn(workload, 2, 2, target, Random(-1))
    gains: dict[int, dict[str, list[list[float]]]] = {}
    for clients, count in CASES.items():
        rows: list[list[object]] = []
        gains[clients] = {}
        for workload in WORKLOADS:
            results = take_turns(targets, rounds, partial(_turn, workload, clients, count))
            rates = [[each.rate for each in turns] for turns in results]
            gains[clients][workload.name] = gain = [
                ratios(rates[0], theirs) for theirs in rates[1:]
            ]
            tokens = [sum(each.tokens for each in turns) for turns in results]
            forced = sum(each.forced_tokens for each in results[0]) / tokens[0]
            valid = [sum(v is not None for each in turns for v in each.values) for turns in results]
            rows.append(
                [
                    workload.name,
                    f"{forced:.0%}",
                    " / ".join(map(str, valid)),
                    " / ".join(f"{n / max(v, 1):.0f}" for n, v in zip(tokens, valid, strict=True)),
                    spread(rates[0]),
                    *map(spread, gain),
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
    shown = targets[0]._replace(name="strictserve, schema shown", extra={})
    cases, rows = _cases(EXTRACTION, Random("accuracy"), count), []
    for target in (*targets, shown):
        result = load.documents(target, EXTRACTION.schema, cases, 8)
        marks = [
            (value or {}).get(field) == right
            for case, value in zip(cases, result.values, strict=True)
            for field, right in (case.answer or {}).items()
        ]
        rows.append([target.name, f"{sum(marks) / len(marks):.1%}", f"{result.rate:.2f}"])
    print_table([f"extraction of {count} people", "fields right", "documents/s"], rows)


def compare_confidence(target: Target, rounds: int) -> None:
    options = SAME_PROMPT["json_options"] | {"confidence": True}
    rated = target._replace(extra={"json_options": options})
    shares = {}
    for workload in WORKLOADS:
        _turn(workload, 2, 2, rated, Random(-1))
        results = take_turns([rated, target], rounds, partial(_turn, workload, 8, 8))
        shares[workload.name] = ratios(*([each.rate for each in turns] for turns in results))
    rows = [[name, spread(each)] for name, each in shares.items()]
    rows.append(["geometric mean", f"{geometric_mean(map(median, shares.values())):.2f}"])
    print_table(["8 at a time", "documents/s with confidence, over without"], rows)


def compare_streams(targets: list[Target], model: str, rounds: int, length: int) -> None:
    def stream(target: Target, random: Random) -> float:
        prompts = [f"Tell story number {random.randrange(10**6)}." for _ in range(32)]
        return load.streamed_tokens(target, prompts, length)

    def wait(schema: dict[str, Any] | None, target: Target, random: Random) -> float:
        return load.first_token(
            target, schema, EXTRACTION.case(Random(f"{random.random()}{schema}"))
        )

    take_turns(targets, 1, stream)
    rates = take_turns(targets, rounds, stream)
    rows = [
        [
            "streamed tokens/s, 32 clients",
            *(spread(each, 0) for each in rates),
            f"x {spread(ratios(rates[0], rates[-1]))}",
        ]
    ]
    for name, schema in {"known schema": EXTRACTION.schema, "no schema": None}.items():
        waits = [each[1:] for each in take_turns(targets, 21, partial(wait, schema))]
        delays = [ours - theirs for ours, theirs in zip(waits[0], waits[-1], strict=True)]
        rows.append(
            [f"ms to the first token, {name}", *(spread(each, 0) for each in (*waits, delays))]
        )
    print_table([model, *(target.name for target in targets), "the first against the last"], rows)


def compare_crowds(target: Target, rounds: int) -> None:
    crowds = {"127 requests": (SLOTS - 1, 1), "one request with n=128": (1, SLOTS)}
    waits = [
        [load.beside_a_crowd(target, *each) for each in crowds.values()] for _ in range(rounds)
    ]
    ordinary, many = zip(*waits, strict=True)
    cells = [spread(ordinary, 0), spread(many, 0), spread(ratios(many, ordinary))]
    print_table(["beside", *crowds, "ratio"], [["ms for a reply of 16 tokens", *cells]])


def real_model(stack: ExitStack, arguments: argparse.Namespace) -> None:
    engine = servers.CPU_ENGINE
    tight = {"structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True}}
    targets = [
        start_ours(stack, engine),
        start_stock(stack, "stock", engine),
        start_stock(stack, "stock, no whitespace", engine | tight),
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
    target = start_ours(stack, servers.DUMMY_ENGINE | {"max_num_seqs": SLOTS})
    compare_crowds(target, 2 * arguments.rounds)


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
