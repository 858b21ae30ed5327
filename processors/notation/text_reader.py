"""Reads calls from plain text, with no schema and no vocabulary."""

import json
from functools import cache
from typing import Any

from processors.compile import schema_grammar
from processors.document.incremental_parser import IncrementalParser
from processors.notation.lexicon import Lexicon
from processors.notation.rules import rules_of
from processors.notation.styles import Notation
from processors.notation.transcriber import Transcriber
from processors.schema.source.client_schema import ClientSchema


def read_calls(notation: Notation, text: str) -> Any:
    """The JSON of the calls that `text` starts with, or None."""
    transcriber = _transcriber(notation)
    readings, last = transcriber.start(), None
    for byte in text.encode():
        if not (readings := transcriber.read_byte(readings, byte)):
            break
        last = transcriber.ended(readings) or last
    return last and json.loads(last.unsettled)


@cache
def _transcriber(notation: Notation) -> Transcriber:
    anything = schema_grammar(ClientSchema("true"), "flexible", extra_keys=True)
    return Transcriber(rules_of(notation, Lexicon({}, "flexible")), IncrementalParser(anything))
