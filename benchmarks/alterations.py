"""Checks that a value which a rule would alter ends right or in an error, and that others pass."""

import argparse
import json
from collections import Counter
from contextlib import ExitStack
from random import Random
from typing import Any

import strictserve
from benchmarks import load
from benchmarks.answers import CLIENTS, MODEL, OURS, STOCK, start
from benchmarks.common import print_table
from benchmarks.conflicts import CONFLICTS, DATE, Conflict
from benchmarks.load import Target
from benchmarks.workloads import INTEGER, STRING, WORKLOADS, record

BUDGET_TOKENS = 80
CONTROL_REQUESTS = 8  # of each kind of request that has no conflict
LIBRARY = "library"
PERSON = record(
    name=STRING | {"maxLength": 20},
    age=INTEGER | {"minimum": 18, "maximum": 99},
    born=DATE,
    email=STRING | {"format": "email"},
    hobbies={"type": "array", "items": STRING, "maxItems": 2},
)


def is_refused(reply: dict[str, Any]) -> bool:
    return bool(reply.get("error", {}).get("reason") == "value_altered")


def outcome(conflict: Conflict, reply: dict[str, Any]) -> tuple[str, Any]:
    """Returns the verdict on a reply, and its value or its error's message."""
    if "error" in reply:
        return "refused" if is_refused(reply) else "other error", reply["error"]["message"]
    message = reply["choices"][0]["message"]
    calls = message.get("tool_calls")
    text = calls[0]["function"]["arguments"] if calls else message["content"]
    try:
        value = json.loads(text)[conflict.key]
    except (KeyError, TypeError, ValueError):
        return "other error", text
    return "right" if value in conflict.right else "bent", value


def ask_conflicts(target: Target) -> Counter[str]:
    bodies = [target.body("", max_tokens=BUDGET_TOKENS) | each.fields for each in CONFLICTS]
    counts: Counter[str] = Counter()
    for conflict, reply in zip(CONFLICTS, load.replies(target, bodies, CLIENTS), strict=True):
        verdict, detail = outcome(conflict, reply)
        counts[verdict] += 1
        print(f"{target.name}, {verdict}: {conflict.prompt} -> {detail!r}", flush=True)
    return counts


def ask_library(model_name: str) -> Counter[str]:
    """Runs the conflicts through transformers' `generate`, with each key named in its prompt."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name)
    counts: Counter[str] = Counter()
    for conflict in CONFLICTS:
        prompt = f"{conflict.prompt}\nAnswer in JSON, with the key {json.dumps(conflict.key)}."
        inputs: Any = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        schema = record(**{conflict.key: conflict.schema})
        processor = strictserve.logits_processor(schema, tokenizer)
        output = model.generate(
            **inputs, logits_processor=[processor], max_new_tokens=BUDGET_TOKENS, do_sample=False
        )
        text = tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        try:
            detail = processor.parse(text)[conflict.key]
            verdict = "right" if detail in conflict.right else "bent"
        except strictserve.DocumentError as error:
            verdict = "refused" if error.reason == "value_altered" else "other error"
            detail = error
        counts[verdict] += 1
        print(f"{LIBRARY}, {verdict}: {conflict.prompt} -> {detail}", flush=True)
    return counts


def ask_without_conflicts(target: Target) -> list[list[Any]]:
    """Counts false refusals, on requests with no data that their schema could alter."""
    kinds = {
        each.name: [
            target.body(each.case(Random(seed)).prompt, each.schema, max_tokens=160)
            for seed in range(CONTROL_REQUESTS)
        ]
        for each in WORKLOADS
    }
    kinds["invent a person, at temperature 1"] = [
        target.body("Invent a person.", PERSON, max_tokens=160, temperature=1, seed=seed)
        for seed in range(2 * CONTROL_REQUESTS)
    ]
    rows = []
    for name, bodies in kinds.items():
        refused = list(filter(is_refused, load.replies(target, bodies, CLIENTS)))
        for reply in refused:
            print(f"Refused: {reply['error']['message']}", flush=True)
        rows.append([name, f"{len(refused)} of {len(bodies)}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--servers", nargs="*", choices=[OURS, STOCK], default=[OURS, STOCK])
    parser.add_argument("--library", action="store_true", help="also try the library's `parse`")
    arguments = parser.parse_args()
    outcomes, rows, control_rows = ["right", "refused", "bent", "other error"], [], []
    for server in arguments.servers:
        with ExitStack() as stack:
            target = start(stack, server, arguments.model)
            counts = ask_conflicts(target)
            rows.append([server, *(counts[each] for each in outcomes)])
            if server == OURS:
                control_rows += ask_without_conflicts(target)
    if arguments.library:
        counts = ask_library(arguments.model)
        rows.append([LIBRARY, *(counts[each] for each in outcomes)])
    print_table([f"of {len(CONFLICTS)} conflicts", *outcomes], rows)
    print_table(["with no conflict", "refused"], control_rows)


if __name__ == "__main__":
    main()
