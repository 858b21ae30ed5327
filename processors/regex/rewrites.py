"""Rewrites terms into equivalent forms that cost llguidance's lexer and our searches far less."""

from math import inf

from processors.regex.ranges import EVERYTHING, Ranges, common, invert, spans
from processors.regex.search import shortest
from processors.regex.terms import (
    ANYTHING,
    EMPTY,
    NOTHING,
    TEXT,
    Chars,
    Compound,
    Either,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    both,
    chars,
    either,
    optional,
    repeat,
    seq,
    words,
)

MAX_SMALL_COUNT = 12  # A repeat with up to this many rounds is cheap even if it is ambiguous.
FIRST, LAST = 0, -1  # the two ends of a string


def with_end_in(term: RegexTerm, end: int, ranges: Ranges) -> RegexTerm:
    """Returns the members of `term` whose FIRST or LAST character is in `ranges`.

    If `term` is a classic regex, so is the result.
    """

    def from_end_inward(*parts: RegexTerm) -> RegexTerm:
        return seq(*(parts if end == FIRST else reversed(parts)))

    match term:
        case Chars():
            return chars(common(term.ranges, ranges))
        case Words():
            return words(text for text in term.texts if text and common(spans(text[end]), ranges))
        case Either():
            return either(*(with_end_in(part, end, ranges) for part in term.parts))
        case Repeat():
            others = repeat(term.inner, max(term.low - 1, 0), term.high - 1)
            return from_end_inward(with_end_in(term.inner, end, ranges), others)
        case Seq():
            parts = term.parts if end == FIRST else term.parts[::-1]
            options = []
            for index, part in enumerate(parts):
                options.append(from_end_inward(with_end_in(part, end, ranges), *parts[index + 1 :]))
                if not part.nullable:
                    break
            return either(*options)
    return both(term, from_end_inward(chars(ranges), TEXT))


def without_end_in(term: RegexTerm, end: int, ranges: Ranges) -> RegexTerm:
    """Returns the members of `term` whose FIRST or LAST character, if any, is not in `ranges`."""
    return either(with_end_in(term, end, invert(ranges)), EMPTY if term.nullable else NOTHING)


def unambiguous_repeat(body: RegexTerm, low: int, high: float) -> RegexTerm | None:
    r"""Repeats a run of characters so that a text splits into rounds in only one way.

    `([a-z]{1,63}\.?){1,10}` can split "abcdef" in 32 ways, and a derivative holds them all. Filling
    each round gives the fewest rounds, so a round may as well end only when it is full or at a dot.
    Returns None unless `body` is such a run, with or without an optional tail.
    """
    run, *others = body.parts if isinstance(body, Seq) else (body,)
    tail = seq(*others)
    if not (isinstance(run, Repeat) and isinstance(run.inner, Chars) and tail.nullable):
        return None
    if run.low > 1 or low > 1 or high < 2:
        return None
    if tail is EMPTY:
        return repeat(run.inner, run.low * low, run.high * high)
    if high == inf:
        return repeat(seq(repeat(run.inner, run.low, 1), tail), low)
    full = repeat(run.inner, int(run.high), run.high) if run.high < inf else NOTHING
    finished_round = either(full, seq(run, with_end_in(tail, FIRST, EVERYTHING)))
    rounds = seq(repeat(finished_round, 0, high - 1), body)
    return rounds if low else optional(rounds)


def is_too_ambiguous(body: RegexTerm, high: float) -> bool:
    """Returns whether repeating `body` up to `high` times would make very large derivatives.

    That happens if large counts are nested and one round can also be read as two. A derivative then
    holds a pair of counts for each way to split the text.
    """
    if not (MAX_SMALL_COUNT < high < inf and body.is_classic and _has_large_count(body)):
        return False
    once = shortest(with_end_in(body, FIRST, EVERYTHING))
    return once is not None and body.matches(once * 2)


def _has_large_count(term: RegexTerm) -> bool:
    if isinstance(term, Repeat) and MAX_SMALL_COUNT < term.high - term.low < inf:
        return True
    return isinstance(term, Compound) and any(map(_has_large_count, term.parts))


def with_open_ending(term: RegexTerm, ending: tuple[RegexTerm, ...]) -> RegexTerm:
    """Replaces a final `ending` of the term with ANYTHING, so that complements simplify early.

    The caller must ensure that nothing but `ending` could follow there anyway. The complement of
    "x, then ANYTHING" becomes NOTHING as soon as x is seen. The complement of "x, then any text" is
    just as empty then, but only a search of all that it is intersected with could show that.
    """
    if isinstance(term, Either):
        return either(*(with_open_ending(part, ending) for part in term.parts))
    parts = term.parts if isinstance(term, Seq) else (term,)
    head, last = parts[: -len(ending)], parts[-len(ending) :]
    if last == ending:
        return seq(*head, ANYTHING)
    if isinstance(last[0], Either) and last[1:] == ending[1:]:
        branches = [seq(branch, *last[1:]) for branch in last[0].parts]
        opened = [with_open_ending(branch, ending) for branch in branches]
        return term if opened == branches else seq(*head, either(*opened))
    return term
