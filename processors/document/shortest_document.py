"""The document of the fewest tokens that we can find. It sets the smallest budget."""

from itertools import islice

from processors.document.endings import Ending, EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.errors import SchemaError
from processors.tokens.vocabulary import Vocabulary

MAX_RIVALS = 200  # of one move
MAX_EFFORT = 5000  # on rivals, in all
BYTES_IN_A_UNIT = 50  # of effort, for a document that is spelled in tokens


def fewest_tokens(walker: IncrementalParser, vocabulary: Vocabulary) -> Ending:
    """Starts from the fewest bytes. Then each listed word, key or branch meets its rivals.

    `"because"` has more bytes than `"Q7X9Z"`, and takes three tokens to its seven.
    """
    search = EndingSearch(walker)
    if (best := search.ending(walker.start)) is None:
        raise SchemaError("schema_too_complex", "no document was found within the search limit")
    limit, settled = search.effort + MAX_EFFORT, list[Ending]()
    head, least = b"", len(vocabulary.tokenize_briefly(best.text))
    while best.rest and search.effort < limit:
        for rival in islice(search.rivals(best), MAX_RIVALS):
            text = head + rival.text
            search.spend(len(text) / BYTES_IN_A_UNIT)
            if (size := len(vocabulary.tokenize_briefly(text))) < least:
                best, least = rival, size
            if search.effort > limit:
                break
        assert best.rest
        settled.append(best)
        head, best = head + best.move, best.rest
    for step in reversed(settled):
        best = Ending(step.start, step.move, step.own_reserve + best.reserve, best)
    return best
