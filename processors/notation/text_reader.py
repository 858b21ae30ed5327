"""Reads calls from plain text, with no schema and no vocabulary. Family detection uses this."""

import json
from functools import cache
from typing import Any

from processors.compile import schema_grammar
from processors.document.incremental_parser import IncrementalParser
from processors.notation.markers import Lexicon
from processors.notation.rules import build_rules
from processors.notation.styles import Notation
from processors.notation.transcriber import Transcriber
from processors.schema.source.client_schema import ClientSchema


def read_calls(notation: Notation, text: str) -> Any:
    """Returns the calls at the start of `text` as decoded JSON, or None if there are none."""
    transcriber = _schemaless_transcriber(notation)
    interpretations, longest = transcriber.start(), None
    for byte in text.encode():
        if not (interpretations := transcriber.read_byte(interpretations, byte)):
            break
        longest = transcriber.at_end(interpretations) or longest
    return json.loads(longest.unsettled_json) if longest else None


@cache
def _schemaless_transcriber(notation: Notation) -> Transcriber:
    any_json = schema_grammar(ClientSchema("true"), "flexible", extra_keys=True)
    return Transcriber(build_rules(notation, Lexicon({}, "flexible")), IncrementalParser(any_json))
