"""Times the matcher on a token of a tool call, in JSON and in each kind of notation."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from deployments.replica.families import FAMILIES
from processors import Constraint, Vocabulary
from processors.compile import calls_grammar
from processors.notation.calls import in_notation, written_as
from processors.notation.matcher import constraint_for
from processors.notation.styles import Notation
from processors.schema.source.client_schema import ClientSchema

MODEL = "ibm-granite/granite-4.0-350m"  # for its 100,352 tokens
MARKERS = {  # the control tokens that each family's real tokenizer has
    "harmony": "<|channel|> <|constrain|> <|message|>",
    "qwen3_coder": "",
    "glm47": "<arg_key> </arg_key> <arg_value> </arg_value>",
    "deepseek_v32": "｜DSML｜",
    "gemma4": '<|tool_call> <tool_call|> <|"|>',
    "minimax_m3": "]<]minimax[>[",
    "lfm2": "",
}
CALLS = 20
_LISTED = {"path": {"type": "string"}, "content": {"type": "string"}, "mode": {"type": "integer"}}
PROPERTIES = {"listed keys": _LISTED, "a free object too": _LISTED | {"env": {"type": "object"}}}


def arguments_of(number: int, properties: dict[str, Any]) -> dict[str, Any]:
    """The arguments of one call. All differ, and each has about 150 tokens of source code."""
    content = Path(json.__file__).with_name("decoder.py").read_text()[500 * number :][:600]
    env = {f"name{number}": "a b", "ports": [number, 80], "flags": {"debug": True}}
    values = {"path": f"src/file{number}.py", "content": content, "mode": 600 + number, "env": env}
    return {key: values[key] for key in properties}


def microseconds_by_token(constraint: Constraint, texts: list[str]) -> list[float]:
    """The CPU time of each token, except in the first text, which warms the caches."""
    mask, times = np.empty(constraint.vocabulary.mask_words, np.uint32), []
    for index, text in enumerate(texts):
        matcher = constraint.start()
        for token in constraint.vocabulary.encode(text):
            start = time.process_time()
            matcher.fill(mask)
            matcher.advance(token)
            if index > 0:
                times.append(1e6 * (time.process_time() - start))
    return times


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(" ".join(MARKERS.values()).split(), special_tokens=True)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    print("| notation |", " | ".join(f"{name}: median, mean" for name in PROPERTIES), "|")
    for name in ("JSON", *MARKERS):
        cells = []
        for properties in PROPERTIES.values():
            schema = {"type": "object", "properties": properties, "required": list(properties)}
            grammar = calls_grammar([ClientSchema(json.dumps(schema), "f")], "spaced", False)
            calls = [json.dumps(arguments_of(number, properties)) for number in range(CALLS + 1)]
            texts = [f'{{"name": "f", "arguments": {each}}}' for each in calls]
            if name in FAMILIES and isinstance(form := FAMILIES[name].form, Notation):
                grammar = written_as(grammar, form)
                texts = [in_notation(form, [("f", each)]) for each in calls]
            times = microseconds_by_token(constraint_for(grammar, vocabulary), texts)
            cells.append(f"{statistics.median(times):.0f}, {statistics.mean(times):.0f}")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
