"""What the benchmarks share: a large tokenizer, the corpus of schemas, and Markdown tables."""

import json
import lzma
import sys
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"


def tekken() -> Any:
    """Mistral's 131,072-token vocabulary, as a Hugging Face tokenizer."""
    from transformers import PreTrainedTokenizerFast
    from transformers.integrations.mistral import convert_tekken_tokenizer

    # This is a cache, since converting takes half a minute.
    saved = Path(sys.prefix) / "tekken.json"
    if not saved.exists():
        source = files("mistral_common") / "data" / "tekken_240911.json"
        convert_tekken_tokenizer(str(source)).backend_tokenizer.save(str(saved))
    return PreTrainedTokenizerFast(tokenizer_file=str(saved), eos_token="</s>")


def read_cases(path: Path) -> list[dict[str, Any]]:
    """Reads a corpus file. If it is missing, this ends the program without an error."""
    if not path.exists():
        print(f"Skipped: there is no corpus at {path}.")
        raise SystemExit(0)
    with lzma.open(path) as lines:
        return [json.loads(line) for line in lines]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in chain([header, ["---"] * len(header)], rows):
        print_row(row)


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
