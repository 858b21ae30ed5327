"""Searches for the valid document with the fewest tokens, which sets the smallest budget."""

from itertools import islice

from processors.document.endings import Ending, EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.errors import SchemaError
from processors.tokens.vocabulary import Vocabulary

MAX_ALTERNATIVES_PER_MOVE = 200
MAX_FUEL = 5000  # for trying alternatives, over the whole document
TOKENIZED_BYTES_PER_FUEL = 50


def find_shortest_document(parser: IncrementalParser, vocabulary: Vocabulary) -> Ending:
    """Returns the document with the fewest tokens that a greedy search finds.

    The search starts from the document with the fewest bytes. From left to right, it then tries the
    alternatives to each enum value, key or branch, and keeps one that saves tokens. For example,
    `"because"` has more bytes than `"Q7X9Z"`, but it takes three tokens where that takes seven.
    """
    search = EndingSearch(parser)
    if (best := search.ending(parser.start)) is None:
        raise SchemaError("schema_too_complex", "no document was found within the search limit")
    fuel_limit = search.fuel_used + MAX_FUEL
    fewest_tokens = len(vocabulary.tokenize_shortest(best.text))
    # The moves that are decided, and their text. `best` is the ending that follows them.
    decided: list[Ending] = []
    decided_text = b""
    while best.rest and search.fuel_used < fuel_limit:
        for alternative in islice(search.with_other_first_moves(best), MAX_ALTERNATIVES_PER_MOVE):
            text = decided_text + alternative.text
            search.spend(len(text) / TOKENIZED_BYTES_PER_FUEL)
            if (token_count := len(vocabulary.tokenize_shortest(text))) < fewest_tokens:
                best, fewest_tokens = alternative, token_count
            if search.fuel_used > fuel_limit:
                break
        assert best.rest
        decided.append(best)
        decided_text, best = decided_text + best.move, best.rest
    for step in reversed(decided):
        best = Ending(step.start, step.move, step.own_reserve + best.reserve, best)
    return best
