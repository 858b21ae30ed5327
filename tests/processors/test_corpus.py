"""A sample of the public corpora against a baseline. After a gain, rewrite it with --rebase."""

import json
from pathlib import Path

import pytest

from benchmarks.common import read_cases
from benchmarks.coverage import Strictserve

SAMPLES = {"real-schemas": 30, "json-schema-test-suite": 1}  # one case in so many


@pytest.mark.parametrize("name", SAMPLES)
def test_no_case_gets_worse(tokenizer, public_data, request, name):
    engine = Strictserve(tokenizer)
    scores = {
        case["id"]: engine.score(case)
        for case in read_cases(public_data(f"{name}.jsonl.xz"))[:: SAMPLES[name]]
    }
    faults = {key: [int(not s.accepted), s.blocked, s.leaked] for key, s in scores.items()}
    path = Path(__file__).with_name(
        f"{name}.baseline.json"
    )  # refused, blocked, leaked; 0s left out
    if request.config.getoption("rebase"):
        lines = (f"{json.dumps(key)}: {counts}" for key, counts in faults.items() if any(counts))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    baseline = json.loads(path.read_text())
    for key, counts in faults.items():
        was = baseline.get(key, [0, 0, 0])
        assert was[0] or all(now <= then for now, then in zip(counts, was, strict=True)), (
            key,
            scores[key],
        )
    assert not [key for key, score in scores.items() if score.escaped]
