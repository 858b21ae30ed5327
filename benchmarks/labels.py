"""Accuracy and speed on classification: greedy, debiased, and as a decision beside vLLM's way.

A case has the shape of the answers benchmark's, with one listed value in its schema.
"""

import argparse
import string
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import load
from benchmarks.answers import CLIENTS, MODEL, OURS, answer_of, start
from benchmarks.common import CORPUS, print_table, read_cases
from benchmarks.load import Target
from benchmarks.scores import Case, auroc
from benchmarks.workloads import response_format

LETTERS = string.ascii_uppercase


def timed(target: Target, bodies: list[dict[str, Any]], **route: str) -> tuple[list[Any], str]:
    """Returns the replies and the requests a second. An untimed request warms the caches."""
    load.replies(target, bodies[:1], 1, **route)
    started = time.perf_counter()
    replies = load.replies(target, bodies, CLIENTS, **route)
    return replies, f"{len(bodies) / (time.perf_counter() - started):.1f}"


def percent(verdicts: list[bool]) -> str:
    return f"{100 * sum(verdicts) / len(verdicts):.1f}"


def compare_choosing(target: Target, cases: list[Case]) -> list[object]:
    verdicts, rates, aurocs = [], [], []
    for choose in ("greedy", "debiased"):
        options = {"json_options": {"choose": choose, "confidence": True}, "max_tokens": 64}
        bodies = [
            target.body("", None, **options)
            | {"messages": case["messages"], "response_format": response_format(case["schema"])}
            for case in cases
        ]
        replies, rate = timed(target, bodies)
        rated = defaultdict(list)
        own = []
        for case, reply in zip(cases, replies, strict=True):
            (choice,) = reply["choices"]
            own.append(answer_of(case, choice) == case["expected"])
            (field,) = choice["json_report"]["fields"].values()
            rated[own[-1]].append(field["probability"])
        verdicts.append(own)
        rates.append(rate)
        aurocs.append(f"{auroc(rated[True], rated[False]):.2f}")
    pairs = list(zip(*verdicts, strict=True))
    duel = f"{pairs.count((False, True))} : {pairs.count((True, False))}"
    return [len(cases), *map(percent, verdicts), duel, " / ".join(aurocs), " / ".join(rates)]


def compare_decisions(target: Target, cases: list[Case], count: int) -> list[list[object]]:
    """vLLM letters the options, and takes the likeliest letter as the reply's first token."""
    ((key, schema),) = cases[0]["schema"]["properties"].items()
    labels, question = schema["enum"][: len(LETTERS)], f"What is the message's {key}?"
    cases = [case for case in cases if case["expected"][key] in labels][:count]
    states = [case["messages"][-1]["content"] for case in cases]

    questions = {
        key: {"type": "choice", "instructions": question, "criteria": dict.fromkeys(labels)}
    }
    bodies = [{"model": target.model, "state": state, "questions": questions} for state in states]
    replies, our_rate = timed(target, bodies, path="/v1/systemone")
    ours = [reply["answers"][key]["choice"] for reply in replies]

    options = (f"{letter}: {label}" for letter, label in zip(LETTERS, labels, strict=False))
    lines = [f"Question: {question}", *options, "Answer with the letter of one option only."]
    one_letter = {"structured_outputs": {"choice": list(LETTERS[: len(labels)])}, "max_tokens": 1}
    bodies = [target.body("\n".join([state, "", *lines]), None, **one_letter) for state in states]
    replies, lettered_rate = timed(target, bodies)
    lettered = [labels[LETTERS.index(r["choices"][0]["message"]["content"])] for r in replies]

    expected = [case["expected"][key] for case in cases]
    return [
        [name, len(cases), percent(list(map(str.__eq__, answers, expected))), rate]
        for name, answers, rate in (("ours", ours, our_rate), ("lettered", lettered, lettered_rate))
    ]


def report(target: Target, files: list[Path], count: int) -> None:
    by_task = defaultdict(list)
    for case in (case for file in files for case in read_cases(file)):
        if case["task"] not in ("slots", "calls", "receipts"):
            by_task[case["task"]].append(case)
    header = ["task", "cases", "greedy", "debiased", "wins : losses", "AUROC", "requests/s"]
    print_table(
        header, ([task, *compare_choosing(target, c[:count])] for task, c in by_task.items())
    )
    rows = compare_decisions(target, by_task["labels"], count)
    print_table(["26 labels", "cases", "accuracy", "requests/s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=Path, default=CORPUS.with_name("answers"))
    parser.add_argument("--more", type=Path, nargs="*", default=[], help="other files of cases")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--cases", type=int, default=200, help="of each task")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        files = [arguments.answers / "answers.jsonl.xz", *arguments.more]
        report(start(stack, OURS, arguments.model), files, arguments.cases)


if __name__ == "__main__":
    main()
