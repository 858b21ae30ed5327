"""The same questions as a file for `strictserve batch`, which is killed once and run again."""

import json
import os
import subprocess
import sys
from collections import Counter
from random import Random

from tests.cluster.traffic.client import excuse
from tests.cluster.traffic.dialects import CHAT, COMPLETIONS, RESPONSES
from tests.cluster.traffic.judging import judge
from tests.cluster.traffic.questions import draw
from tests.cluster.watching import eventually


def _row(served, seed):
    random = Random(seed)
    dialect = random.choice((CHAT, COMPLETIONS, RESPONSES))
    question = draw(random, served, dialect.can)
    question.stream = False
    return dialect, question


def _outcome(line, dialect, question):
    assert line["response"], line
    body = line["response"]["body"]
    if line["response"]["status_code"] != 200:
        outcome = excuse(question, body["error"])
        assert outcome, line
        return outcome
    judge(question, dialect.read([body], json.dumps(body)))
    return "valid"


def batch_job(url, key, served, count, folder):
    """Returns the rows' outcomes, and raises AssertionError at a fault."""
    rows = {f"row {seed}": _row(served, seed) for seed in range(count)}
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    with source.open("w") as file:
        for name, (dialect, question) in rows.items():
            row = {"custom_id": name, "method": "POST", "url": dialect.path}
            print(json.dumps(row | {"body": dialect.body(question)}), file=file)
    command = [sys.executable, "-m", "deployments.cli", "batch", source, target, f"--url={url}/v1"]
    env = os.environ | {"STRICTSERVE_API_KEYS": key}
    with subprocess.Popen(command, env=env) as first:
        try:
            eventually(lambda: target.exists() and target.read_bytes().count(b"\n") > count // 5)
        finally:
            first.kill()
    assert subprocess.run(command, env=env, timeout=600).returncode in (0, 1)
    lines = list(map(json.loads, target.read_bytes().splitlines()))
    assert sorted(line["custom_id"] for line in lines) == sorted(rows)
    return Counter(_outcome(line, *rows[line["custom_id"]]) for line in lines)
