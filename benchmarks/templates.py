"""Counts the chat templates for which detection finds a syntax that reads their own calls.

The calls here are not those that detection tries. No model's own tokenizer is at hand, so the small
model's stands in, with every tag that looks like a control token added to it.
"""

import argparse
import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.common import print_table
from benchmarks.servers import SMALL_MODEL
from deployments.local import local_environment

CONTROL_TOKEN = re.compile(
    r"<\|[^<>\s{}'+]+>|<\w+\|>|<\uff5c[^<>\s{}']+\uff5c>|\uff5cDSML\uff5c|\[/?[A-Z_]{4,}\]"
    r"|</?(?:\w+[:|])?(?:think|tool_calls?|arg_key|arg_value)>|<(?:start|end)_\w+>|\]<\]minimax\[>\["
)
END_TOKENS = """<|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|end_of_text|> <|endoftext|> <|eos|> [e~[
    <|END_OF_TURN_TOKEN|> <｜end▁of▁sentence｜> <seed:eos> <end_of_turn> <end_of_sentence> <sep>
    <|call|> <|return|> <|calls|> <|role_end|> <|ifm|im_end|> <|message_sep|> <|tools_suffix|>
    <SPECIAL_12> </assistant> <|content_model_end_sampling|> <|end_of_msg|> <|tool_response>
    <｜hy_eos:opensource｜>"""
CALLS: list[tuple[str, dict[str, Any]]] = [
    (
        "ship",
        {
            "boxes": 12,
            "note": "Über <b>two</b> floors (rear), 3rd bell",
            "rush": False,
            "tags": ["a b", "c"],
            "to": {"floors": [1.5, 2], "lift": True, "name": "Ann"},
            "zip": "0150",
        },
    ),
    ("ship_back", {"order": 7}),
]


def report(paths: list[Path]) -> None:
    from transformers import AutoTokenizer
    from vllm.config import ModelConfig, VllmConfig
    from vllm.renderers.registry import RENDERER_REGISTRY

    from deployments.config import ModelSettings
    from deployments.replica.families import FAMILIES
    from deployments.replica.input.chat.capabilities import probe_capabilities, quietly
    from deployments.replica.input.chat.renderer import Renderer
    from deployments.replica.input.syntax.detection import detect_family
    from deployments.replica.input.syntax.samples import Samples
    from deployments.replica.input.syntax.verification import reads_own_calls
    from processors import Vocabulary

    templates = {path.stem: path.read_text() for path in paths}
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    names = {name for text in templates.values() for name in CONTROL_TOKEN.findall(text)}
    tokenizer.add_tokens(sorted(names | set(END_TOKENS.split())), special_tokens=True)
    end_tokens = tokenizer.convert_tokens_to_ids(END_TOKENS.split())
    vocabulary = Vocabulary.from_tokenizer(tokenizer, end_tokens=end_tokens)
    config = VllmConfig(model_config=ModelConfig(SMALL_MODEL))
    vllm_renderer = RENDERER_REGISTRY.load_renderer("hf", config, tokenizer)
    declared = {family._replace(thinking=None): name for name, family in FAMILIES.items()}

    rows, outcomes = [], Counter[str]()
    for name, template in templates.items():
        renderer = Renderer(vllm_renderer, template, vocabulary)
        with quietly():
            probe_capabilities(renderer)
            family = detect_family(ModelSettings(model=name), template, renderer.text, vocabulary)
            samples = Samples(renderer.text, vocabulary)
            syntax = declared.get(family._replace(thinking=None), "derived")
            turns = [CALLS[:1], CALLS] if samples.writes_parallel_calls() else [CALLS[:1]]
            if not samples.writes_calls():
                outcome = "writes no calls"
            elif syntax == "generic":
                outcome = "unknown, with a warning"
            elif all(reads_own_calls(family, samples, vocabulary, calls) for calls in turns):
                outcome = "read, by a derived syntax" if syntax == "derived" else "read"
            else:
                outcome = "WRONG"
        outcomes[outcome] += 1
        rows.append([name, syntax, outcome, repr(dict(family.thinking or {}) or "")])
    print_table(["template", "syntax", "its calls", "thinking"], rows)
    print_table(["its calls", "templates"], outcomes.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path, nargs="+", help="Jinja files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(local_environment(Path(home)), VLLM_LOGGING_LEVEL="ERROR")
        report(arguments.templates)


if __name__ == "__main__":
    main()
