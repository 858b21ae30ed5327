"""`make soak`: see docs/soak.md. The tests share one cluster, and run in order."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from benchmarks.servers import CPU_ENGINE, cpu_model
from tests.cluster.collector import TRACEPARENT, collecting
from tests.cluster.mixed_traffic import FAULTS, Tally, User, mixed_traffic
from tests.cluster.traffic.batch_job import batch_job
from tests.cluster.traffic.questions import Served
from tests.cluster.watching import (
    KEY,
    MODEL,
    engine_of,
    eventually,
    is_busy,
    is_idle,
    running_cluster,
)
from tests.live.asking import events_of

ROOMY = "concurrent_requests=64 requests_per_minute=100000 tokens_per_minute=100000000"
KEYS = f"{KEY}, {KEY}-a name=a {ROOMY}, {KEY}-b name=b, {KEY}-c name=tight concurrent_requests=1"
ENV = {"STRICTSERVE_API_KEYS": KEYS, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # or both take core 0
TIGHT = User({"authorization": f"Bearer {KEY}-c"}, frozenset({"rate_limit_exceeded"}))
USERS = [
    *[TIGHT] * 2,
    *[User({"x-api-key": KEY, "traceparent": TRACEPARENT})] * 2,
    *[User({"authorization": f"Bearer {KEY}{suffix}"}) for suffix in ("", "-a", "-b")] * 20,
]
PRIVATE = re.compile(rf"{KEY}|confidential|field_\d")
SERVED = Served((MODEL, "tuned"), thinks=True, sees=True)
COPIES = {MODEL: 2, "ingress": 2, "response-store": 1}
ENGINE = CPU_ENGINE | {
    "max_model_len": 1024,
    "block_size": 32,
    "num_gpu_blocks_override": 56,  # for about half of the sequences that a replica is sent
    "max_num_batched_tokens": 256,
    "max_lora_rank": 8,
    "limit_mm_per_prompt": {"image": 2, "video": 0},
    "mm_processor_cache_gb": 0.002,
}
# Every cache is so small that it is full early on. Growth after that is a leak.
INGRESS = {
    "autoscaling": {"min_replicas": 2, "max_replicas": 2},
    "schema_cache_mb": 1,
    "stored_responses": {"max_mb": 2},
}
VICTIMS = {
    "a replica": lambda cluster: cluster.replicas()[:1],
    "an ingress": lambda cluster: cluster.replicas("ingress")[:1],
    "every ingress and the store": lambda cluster: (
        cluster.replicas("ingress") + cluster.replicas("response-store")
    ),
    "an engine": lambda cluster: [engine_of(min(cluster.replicas(), key=_birth))],
}
LOSSES = {"replica_lost", "no_replica", "rate_limit_exceeded"}  # the dead hold grants for a while
FORGETTING = {"not stored", "not_found", "previous_response_not_found"}
LOSS_SHARE, CALM_STAGES, CALM_SHARE = 0.05, 8, 0.1  # of the requests, for each stage
FEATURES = {
    *("chat", "completions", "responses", "messages", "stored responses", "tokenizing"),
    *("schemas", "JSON mode", "grammars", "prose", "x-verbatim", "thinking"),
    *("tools", "tools by the model's choice", "custom tools", "images", "adapters"),
    *("key order auto", "key order schema", "key order any", "closing", "partial", "jumps"),
    *("streams", "n", "logprobs", "stops", "confidence", "heavy requests"),
}
JUDGED_MEMORY = ("proxy", "ingresses", "largest sandbox", "store", "replicas", "engines")


def _birth(process):
    return process.create_time()


def model_settings(folder):
    from tests.cluster import soak_model  # with torch and vLLM, which only a soak needs here

    soak_model.save_model(folder / "model")
    soak_model.save_adapter(folder / "adapter")
    return cpu_model(
        MODEL,
        ENGINE,
        model=str(folder / "model"),
        adapters={"tuned": str(folder / "adapter")},
        tool_syntax="hermes",
        reasoning={"start": "<think>", "end": "</think>"},
        autoscaling={"min_replicas": 2, "max_replicas": 2},
        grammar_cache_mb=4,
    )


class Soak:
    """Sends the traffic in stages, and keeps the figures."""

    def __init__(self, cluster, requests):
        self.cluster, self._requests = cluster, requests
        self.tally, self.memory = Tally(), {}  # by the requests so far
        self._preemptions = {}  # by replica, since a dead one's metrics vanish
        self._began = time.monotonic()

    def send(self, share, victims=(), excused=frozenset()):
        """The victims are killed a third of the way through. Returns this stage's tally."""
        first, count = self.tally.outcomes.total(), round(share * self._requests)

        def on_progress(done):
            for process in victims if done == count // 3 else ():
                process.kill()

        seeds, url = range(first, first + count), self.cluster.server.url
        stage = mixed_traffic(url, USERS, SERVED, seeds, excused, on_progress)
        self.tally.add(stage)
        print(f"\n{self.minutes:.1f} min, {first + count:,} requests: {dict(stage.outcomes)}")
        print(*stage.faults[:10], sep="\n", end="", flush=True)
        self.wait_until_whole(victims)
        self.preemptions()
        self.memory[first + count] = megabytes(self.cluster)
        return stage

    def wait_until_whole(self, victims=()):
        eventually(lambda: not any(process.is_running() for process in victims), 60)
        eventually(lambda: all(len(self.cluster.replicas(k)) == n for k, n in COPIES.items()), 500)

    @property
    def minutes(self):
        return (time.monotonic() - self._began) / 60

    def preemptions(self):
        pattern = r"^ray_vllm_num_preemptions(?:_total)?\{(.*)\} (\S+)$"
        self._preemptions |= dict(re.findall(pattern, self.cluster.metrics(), re.MULTILINE))
        return round(sum(map(float, self._preemptions.values())))

    def print_figures(self):
        outcomes = dict(self.tally.outcomes.most_common())
        outcomes |= {fault: outcomes.get(fault, 0) for fault in FAULTS}
        print_table(["outcome", f"of {sum(outcomes.values()):,} requests"], outcomes.items())
        print_table(["feature", "valid replies"], sorted(self.tally.features.items()))
        groups = next(iter(self.memory.values()), {})
        rows = [(f"after {done:,}", *each.values()) for done, each in self.memory.items()]
        print_table(["MB of private memory", *groups], rows)
        preemptions = sum(map(float, self._preemptions.values()))
        print(f"\n{preemptions:,.0f} preemptions, in {self.minutes:.1f} minutes")


def print_table(head, rows):
    print()
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(f"{each:,}" if isinstance(each, int) else each for each in row), "|")


def megabytes(cluster):
    def private(processes):
        total = 0
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().uss
        return total >> 20

    ingresses, replicas = cluster.replicas("ingress"), cluster.replicas()
    sandboxes = [child for ingress in ingresses for child in ingress.children(recursive=True)]
    return {
        "proxy": private(cluster.proxies()),
        "ingresses": private(ingresses),
        "largest sandbox": max((private([each]) for each in sandboxes), default=0),
        "store": private(cluster.replicas("response-store")),
        "replicas": private(replicas),
        "engines": private(map(engine_of, replicas)),
        "all, with Ray's own": private(cluster.server.processes()),
    }


@pytest.fixture(scope="module")
def collector(soak):
    with collecting(PRIVATE) as collector:
        yield collector
    print(f"{collector.spans.total():,} spans")


@pytest.fixture(scope="module")
def run(soak, collector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("soak")
    ingress = INGRESS | {"traces": {"endpoint": collector.url, "sample_ratio": 0.1}}
    with running_cluster(ingress, model_settings(folder), env=ENV) as cluster:
        run = Soak(cluster, soak)
        try:
            run.wait_until_whole()
            yield run
        finally:
            run.print_figures()
            (folder / "server.log").write_text(cluster.logs())
            print(f"The server's logs are in {folder}/server.log")


@pytest.mark.parametrize("name", VICTIMS)
def test_it_survives_the_loss_of(run, name):
    victims = VICTIMS[name](run.cluster)
    children = [child for each in victims for child in each.children(recursive=True)]
    stage = run.send(LOSS_SHARE, victims, LOSSES | (FORGETTING if "store" in name else set()))
    assert not stage.faults
    eventually(lambda: not set(children) & set(run.cluster.server.processes()), 30)


@pytest.mark.parametrize("number", range(CALM_STAGES))
def test_in_calm_every_request_is_answered(run, number):
    assert not run.send(CALM_SHARE).faults


def test_every_feature_was_served_and_losses_were_felt(run):
    assert FEATURES - run.tally.features.keys() == set()
    assert run.tally.outcomes["valid"] > run.tally.outcomes.total() / 2
    assert run.tally.outcomes["replica_lost"]


def test_the_tight_key_was_limited_and_has_its_slot_back(run):
    assert run.tally.outcomes["rate_limit_exceeded"]
    eventually(lambda: run.cluster.http.get("/v1/models", headers=TIGHT.headers).is_success, 10)


def test_traces_came_and_hold_no_key_prompt_or_schema(run, collector):
    assert {"compile", "queue", "generate", "check"} <= collector.spans.keys()
    assert collector.continued and collector.leaks == []


def test_the_engines_preempted_and_end_idle(run):
    assert run.preemptions()
    engines = list(map(engine_of, run.cluster.replicas()))
    eventually(lambda: all(map(is_idle, engines)), 20)


def test_memory_is_flat_over_the_second_half(run):
    half = run.tally.outcomes.total() / 2
    middle, *_, last = (each for done, each in run.memory.items() if done >= half)
    assert [name for name in JUDGED_MEMORY if last[name] > 1.05 * middle[name] + 10] == []


def test_a_batch_job_that_is_killed_and_resumed_answers_each_row_once(run, soak, tmp_path):
    outcomes = batch_job(run.cluster.server.url, f"{KEY}-b", SERVED, soak // 40, tmp_path)
    print(f"\n{run.minutes:.1f} min, a batch job: {dict(outcomes)}")
    assert outcomes["valid"] > outcomes.total() / 2


def test_a_killed_ingress_leaves_errors_to_its_clients_and_no_work_to_the_engines(run):
    cluster, endless = run.cluster, {"tokens": 700, "n": 32}
    engines = list(map(engine_of, cluster.replicas()))
    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(cluster.post, **endless)
        eventually(lambda: any(map(is_busy, engines)), 30)
        with cluster.stream(**endless) as stream:
            for ingress in cluster.replicas("ingress"):
                ingress.kill()
            stream.read()
    assert whole.result().status_code == 503
    errors = (whole.result().json()["error"], events_of(stream)[-1]["error"])
    assert [error["code"] for error in errors] == ["replica_lost"] * 2
    eventually(lambda: all(map(is_idle, engines)), 20)


def test_the_logs_hold_no_key_prompt_or_schema(run):
    assert [line for line in run.cluster.logs().splitlines() if PRIVATE.search(line)][:3] == []
