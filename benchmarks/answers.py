"""Are the values right? strictserve beside stock vLLM, and beside the model with no masks."""

import argparse
import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import load, servers
from benchmarks.common import CORPUS, print_table, read_cases
from benchmarks.load import Target
from benchmarks.scores import Case, auroc, field_verdicts, marks, score
from benchmarks.serving import start_stock
from deployments.jobs.score.statistics import wins_and_losses
from deployments.protocol.requests import ShownSchema
from deployments.replica.input.chat.preambles import with_schema
from processors.schema.source.client_schema import ClientSchema

MODEL = "ibm-granite/granite-4.0-350m"
ENGINE = servers.CPU_ENGINE | {"block_size": 32}
CLIENTS, BUDGET = 32, 256
TASKS = ("slots", "labels", "calls", "receipts")
FILES = ("answers.jsonl.xz", "receipts.jsonl.xz")
OURS, STOCK, UNMASKED = "strictserve", "stock", "no masks"
SHOWN, VERBATIM = "no masks, with our prompt", "strictserve, x-verbatim"
FLEXIBLE, ACCEPTING = "strictserve, flexible whitespace", "strictserve, on_altered: accept"

Replies = dict[str, dict[str, Any]]  # the first choice or the error, by case id


class System(NamedTuple):
    server: str
    fields: Callable[[Case], dict[str, Any] | None]  # of its request. None if it skips the case


def _constrained(case: Case) -> dict[str, Any]:
    if "tools" in case:
        return {"tools": case["tools"]}
    format = {"name": "reply", "schema": case["schema"]}
    return {"response_format": {"type": "json_schema", "json_schema": format}}


def _rated(case: Case) -> dict[str, Any]:
    return _constrained(case) | {"json_options": {"confidence": True}}


def _accepting(case: Case) -> dict[str, Any]:
    return _constrained(case) | {"json_options": {"on_altered": "accept"}}


def _flexible(case: Case) -> dict[str, Any] | None:
    options = {"json_options": {"whitespace": "flexible"}}
    return None if "tools" in case else _constrained(case) | options


def _verbatim(case: Case) -> dict[str, Any] | None:
    if case["task"] != "slots":
        return None
    pieces = {
        key: each | {"x-verbatim": True} for key, each in case["schema"]["properties"].items()
    }
    return _rated(case | {"schema": case["schema"] | {"properties": pieces}})


def _shown(case: Case) -> dict[str, Any] | None:
    if "tools" in case:
        return None
    return {"messages": with_schema(case["messages"], ShownSchema(json.dumps(case["schema"])))}


# Stock vLLM masks nothing under `tool_choice: auto`, so its calls are the unmasked ones too.
SYSTEMS = {
    OURS: System(OURS, _rated),
    ACCEPTING: System(OURS, _accepting),
    VERBATIM: System(OURS, _verbatim),
    FLEXIBLE: System(OURS, _flexible),
    STOCK: System(STOCK, _constrained),
    UNMASKED: System(STOCK, lambda case: None if "tools" in case else {}),
    SHOWN: System(STOCK, _shown),
}
# Who had the same prompt as each system, and no masks.
CONTROLS = {OURS: SHOWN, FLEXIBLE: SHOWN, STOCK: UNMASKED}


def start(stack: ExitStack, server: str, model: str) -> Target:
    if server == STOCK:
        tools = {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}
        return start_stock(stack, STOCK, ENGINE | tools | {"model": model})
    settings = servers.cpu_model("m", ENGINE, model=model)
    config = servers.cpu_config({"models": [settings]}, servers.free_port())
    return Target(OURS, stack.enter_context(servers.serve_run(config)).url, "m", {})


def ask(target: Target, system: System, cases: list[Case]) -> Replies:
    asked = [(case, fields) for case in cases if (fields := system.fields(case)) is not None]
    bodies = [
        target.body("", max_tokens=BUDGET) | {"messages": case["messages"]} | fields
        for case, fields in asked
    ]
    replies = load.replies(target, bodies, CLIENTS)
    return {
        case["id"]: each.get("choices", [each])[0]
        for (case, _), each in zip(asked, replies, strict=True)
    }


def answer_of(case: Case, choice: dict[str, Any]) -> Any:
    """The document, out of its code fence if it has one, or the calls. None if there is neither."""
    message = choice.get("message", {})
    try:
        if "tools" in case:
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            return [(call["name"], json.loads(call["arguments"])) for call in calls] or None
        return json.loads(re.sub(r"^```(json)?|```$", "", (message.get("content") or "").strip()))
    except ValueError:
        return None


def is_valid(case: Case, answer: Any) -> bool:
    tools = {each["function"]["name"]: each["function"] for each in case.get("tools", ())}
    if answer is None or (tools and any(name not in tools for name, _ in answer)):
        return False
    checks = (
        [(tools[name]["parameters"], value) for name, value in answer]
        if tools
        else [(case["schema"], answer)]
    )
    return all(
        ClientSchema(json.dumps(schema)).validator.is_valid(value) for schema, value in checks
    )


class Results:
    def __init__(self, cases: list[Case], replies: dict[str, Replies]) -> None:
        self._cases, self._replies = cases, replies

    def answers(self, system: str, task: str) -> list[tuple[Case, Any]]:
        is_stock = task == "calls" and system in (UNMASKED, SHOWN)
        replies = self._replies.get(STOCK if is_stock else system, {})
        cases = (case for case in self._cases if case["task"] == task and case["id"] in replies)
        return [(case, answer_of(case, replies[case["id"]])) for case in cases]

    def pairs(self, system: str, other: str, task: str) -> list[tuple[Case, Any, Any]]:
        theirs = {case["id"]: answer for case, answer in self.answers(other, task)}
        ours = self.answers(system, task)
        return [(case, answer, theirs[case["id"]]) for case, answer in ours if case["id"] in theirs]

    def score(self, system: str, task: str) -> str:
        all_marks = [marks(*each) for each in self.answers(system, task)]
        return f"{score(all_marks):.1f}" if all_marks else ""

    def duel(self, system: str, other: str, task: str) -> str:
        gains = [marks(c, a).f1 - marks(c, b).f1 for c, a, b in self.pairs(system, other, task)]
        return "{} : {}".format(*wins_and_losses(gains)) if gains else ""

    def agreement(self, system: str, task: str) -> str:
        pairs = self.pairs(system, CONTROLS[system], task)
        verdicts = [masked == own for case, masked, own in pairs if is_valid(case, own)]
        return f"{sum(verdicts)} of {len(verdicts)}"

    def auroc(self, system: str, task: str) -> str:
        rated: dict[bool, list[float]] = {True: [], False: []}
        for case, answer in self.answers(system, task):
            fields = self._replies[system][case["id"]].get("json_report", {}).get("fields", {})
            for pointer, is_right in field_verdicts(case, answer).items() if answer else ():
                rated[is_right] += [fields[pointer]["probability"]] if pointer in fields else []
        count = len(rated[True]) + len(rated[False])
        return f"{auroc(rated[True], rated[False]):.2f} of {count}" if count else ""

    def refused(self, system: str, task: str) -> str:
        """Of the replies that are right when altered values are accepted."""
        pairs = self.pairs(ACCEPTING, system, task)
        right = [case["id"] for case, accepted, _ in pairs if marks(case, accepted).f1 == 1]
        return f"{sum('error' in self._replies[system][id] for id in right)} of {len(right)}"

    def dates(self, system: str) -> list[object]:
        answers = self.answers(system, "receipts")
        dates = [(case["expected"]["date"], (given or {}).get("date")) for case, given in answers]
        impossible = sum(not "2000" <= given[:4] <= "2029" for _, given in dates if given)
        return [system, sum(expected == given for expected, given in dates), impossible, len(dates)]

    def report(self) -> None:
        def table(title: str, rows: list[tuple[str, ...]], cell: Callable[..., str]) -> None:
            cells = [[" against ".join(row), *(cell(*row, task) for task in TASKS)] for row in rows]
            print_table([title, *TASKS], cells)

        for task in TASKS:
            for case, masked, own in self.pairs(OURS, SHOWN, task):
                if marks(case, own).f1 > marks(case, masked).f1:
                    print(f"Better with no masks: {case['id']}\n  own:  {own}\n  ours: {masked}")
        table("score", [(name,) for name in SYSTEMS], self.score)
        duels = [(OURS, STOCK), (OURS, UNMASKED), (OURS, SHOWN), (FLEXIBLE, OURS), (VERBATIM, OURS)]
        table("wins : losses", [*duels], self.duel)
        table(
            "same values as a valid reply with no masks", [(n,) for n in CONTROLS], self.agreement
        )
        table("right replies that become errors", [(OURS,)], self.refused)
        header = ["receipts' dates", "right", "impossible year", "of"]
        print_table(header, map(self.dates, (OURS, ACCEPTING, STOCK)))
        table("AUROC of fields", [(OURS,), (VERBATIM,)], self.auroc)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=Path, default=CORPUS.with_name("answers"))
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--cases", type=int, default=100, help="of each task")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--keep", type=Path, help="a folder of replies, which later runs add to")
    arguments = parser.parse_args()
    everything = [case for name in FILES for case in read_cases(arguments.answers / name)]
    cases = [
        case
        for task in arguments.tasks
        for case in [each for each in everything if each["task"] == task][: arguments.cases]
    ]
    files = {name: arguments.keep / f"{name}.json" for name in SYSTEMS} if arguments.keep else {}
    replies = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    for server in dict.fromkeys(SYSTEMS[name].server for name in arguments.systems):
        with ExitStack() as stack:
            target = start(stack, server, arguments.model)
            for name in (name for name in arguments.systems if SYSTEMS[name].server == server):
                known = replies.setdefault(name, {})
                known |= ask(target, SYSTEMS[name], [c for c in cases if c["id"] not in known])
                if files:
                    files[name].write_text(json.dumps(known))
    Results(cases, replies).report()


if __name__ == "__main__":
    main()
