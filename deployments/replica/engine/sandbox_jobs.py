"""The jobs of a replica's sandbox: the work on a grammar that needs the model or the prompt.

The jobs take and return pickled grammars, so that the replica's event loop only copies bytes.
"""

import pickle

from processors.notation.calls import JsonCalls, NotatedGrammar, written_as
from processors.notation.markers import Lexicon
from processors.notation.styles import Notation
from processors.schema.grammar import Grammar
from processors.verbatim.binding import bind


def lower_calls(calls: bytes, form: JsonCalls | Notation, lexicon: Lexicon) -> bytes:
    """Returns the grammar of the calls as one family writes them. Raises SchemaError."""
    grammar = written_as(pickle.loads(calls), form)
    _lower_notation(grammar, lexicon)
    return pickle.dumps(grammar)


def bind_texts(grammar: bytes, texts: list[str], lexicon: Lexicon) -> bytes:
    """Returns a `Binding` of the grammar's `x-verbatim` strings to `texts`. Raises SchemaError."""
    binding = bind(pickle.loads(grammar), texts)
    _lower_notation(binding.grammar, lexicon)
    return pickle.dumps(binding)


def _lower_notation(grammar: Grammar | None, lexicon: Lexicon) -> None:
    if isinstance(grammar, NotatedGrammar):
        grammar.lower(lexicon)
