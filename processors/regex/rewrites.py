"""Other ways to write a language, which cost llguidance's lexer and our own search far less."""

from math import inf

from processors.regex.charsets import EVERYTHING, common, spans
from processors.regex.search import shortest
from processors.regex.syntax import TEXT
from processors.regex.terms import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Chars,
    Compound,
    Either,
    Ranges,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    both,
    chars,
    either,
    invert,
    optional,
    repeat,
    seq,
    words,
)

FEW = 12  # rounds of a repeat
FIRST, LAST = 0, -1  # the two ends of a string


def with_end_in(term: RegexTerm, end: int, ranges: Ranges) -> RegexTerm:
    """The members whose FIRST or LAST character is in `ranges`. A plain term stays plain."""

    def inward(*parts: RegexTerm) -> RegexTerm:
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
            return inward(with_end_in(term.inner, end, ranges), others)
        case Seq():
            parts = term.parts if end == FIRST else term.parts[::-1]
            options = []
            for index, part in enumerate(parts):
                options.append(inward(with_end_in(part, end, ranges), *parts[index + 1 :]))
                if not part.nullable:
                    break
            return either(*options)
    return both(term, inward(chars(ranges), TEXT))


def without_end_in(term: RegexTerm, end: int, ranges: Ranges) -> RegexTerm:
    """All the other members."""
    return either(with_end_in(term, end, invert(ranges)), EMPTY if term.nullable else NOTHING)


def counted(body: RegexTerm, low: int, high: float) -> RegexTerm | None:
    r"""Like `repeat`, but a run of characters is split between rounds in one way only.

    `([a-z]{1,63}\.?){1,10}` can split "abcdef" in 32 ways, and a derivative holds them all. The
    fewest rounds come from filling each, so a round may as well end only when full or at a dot.
    None if the body is not such a run.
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
    ended = either(full, seq(run, with_end_in(tail, FIRST, EVERYTHING)))
    rounds = seq(repeat(ended, 0, high - 1), body)
    return rounds if low else optional(rounds)


def splits_many_ways(body: RegexTerm, high: float) -> bool:
    """Whether `repeat` would leave a derivative with a pair of counts for each way to split."""
    if not (FEW < high < inf and body.plain and _has_long_count(body)):
        return False
    once = shortest(with_end_in(body, FIRST, EVERYTHING))
    return once is not None and body.matches(once * 2)


def _has_long_count(term: RegexTerm) -> bool:
    if isinstance(term, Repeat) and FEW < term.high - term.low < inf:
        return True
    return isinstance(term, Compound) and any(map(_has_long_count, term.parts))


def open_ended(term: RegexTerm, ending: tuple[RegexTerm, ...]) -> RegexTerm:
    """With ANYTHING for a final `ending`, which must be all that could follow there anyway.

    The complement of "x, then ANYTHING" is visibly NOTHING once x is seen. That of "x, then any
    text" is as empty, but only a search of everything that it is intersected with can tell.
    """
    if isinstance(term, Either):
        return either(*(open_ended(part, ending) for part in term.parts))
    parts = term.parts if isinstance(term, Seq) else (term,)
    head, last = parts[: -len(ending)], parts[-len(ending) :]
    if last == ending:
        return seq(*head, ANYTHING)
    if isinstance(last[0], Either) and last[1:] == ending[1:]:
        branches = [seq(branch, *last[1:]) for branch in last[0].parts]
        opened = [open_ended(branch, ending) for branch in branches]
        return term if opened == branches else seq(*head, either(*opened))
    return term
