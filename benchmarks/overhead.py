"""The CPU time that each process in front of the engine spends on a document and on a token."""

from collections.abc import Callable
from random import Random

from benchmarks import load, servers
from benchmarks.common import print_table
from benchmarks.workloads import WORKLOADS

# By the start of their titles. The ingress's children are its sandbox.
PROCESSES = {
    "proxy": "ray::ProxyActor",
    "ingress": "ray::ServeReplica:strictserve:ingress",
    "replica": "ray::ServeReplica:strictserve:model",
}
DOCUMENTS, CLIENTS, TOKENS = 400, 32, 256


def cpu_seconds(server: servers.Server) -> list[float]:
    processes, totals = server.processes(), []
    for name, title in PROCESSES.items():
        owner = next(each for each in processes if "".join(each.cmdline()).startswith(title))
        group = [owner, *owner.children()] if name == "ingress" else [owner]
        totals.append(sum(sum(each.cpu_times()[:2]) for each in group))
    return totals


def milliseconds_each(server: servers.Server, work: Callable[[], object], count: int) -> list[str]:
    work()  # warms up
    before = cpu_seconds(server)
    work()
    spent = zip(before, cpu_seconds(server), strict=True)
    return [f"{(end - start) * 1000 / count:.2f}" for start, end in spent]


def main() -> None:
    workload = next(each for each in WORKLOADS if each.name == "classification")
    cases = [workload.case(Random(seed)) for seed in range(DOCUMENTS)]
    prompts = [case.prompt for case in cases[:CLIENTS]]
    with servers.one_model("m", servers.DUMMY_ENGINE, servers.QUICK_START) as server:
        target = load.Target("strictserve", server.url, "m", {})
        document = milliseconds_each(
            server, lambda: load.documents(target, workload.schema, cases, CLIENTS), DOCUMENTS
        )
        token = milliseconds_each(
            server, lambda: load.streamed_tokens(target, prompts, TOKENS), CLIENTS * TOKENS
        )
    rows = [["a document, not streamed", *document], ["a streamed token", *token]]
    print_table(["ms of CPU time", *PROCESSES], rows)


if __name__ == "__main__":
    main()
