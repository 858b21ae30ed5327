"""Cuts a grammar's terms into lexemes that lose no text: as large as is safe. See `conflicts`.

A lexeme of one character cannot run on, so the cutting comes to an end. Each round cuts all that
conflict, so every process comes to the same lexemes in whatever order it holds a term's parts.

But where a word can end after any of its letters, as in `(name | "(" list ")")+`, each letter
would be a lexeme, and the parser would have to read every word of the vocabulary for each mask.
In such a grammar alone, words stay whole, at the cost of the texts that split one.
"""

from bisect import bisect_left
from functools import cache
from itertools import count, groupby
from math import inf
from os.path import commonprefix

from processors.grammars.lexer_conflicts import Conflict, conflicts
from processors.grammars.overlaps import first_characters, has_most_letters, intersect, overlap
from processors.grammars.rules import (
    Choice,
    Expression,
    Loop,
    Name,
    Rules,
    Sequence,
    one_round,
    regular_options,
)
from processors.regex.charsets import EVERYTHING, common
from processors.regex.rewrites import FIRST, with_end_in
from processors.regex.terms import (
    EMPTY,
    NOTHING,
    Either,
    Ranges,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    invert,
    merge,
    repeat,
    seq,
    word,
)

SHORT_RUN = 4  # rounds. Few tokens fit within one, so it is cheap however it is cut.


def with_safe_lexemes(rules: Rules) -> Rules:
    bodies = {name: _with_runs(body) for name, body in rules.bodies.items()}
    rules = exact = Rules(_with_runs(rules.start), bodies)
    known_overlap = cache(overlap)
    one_by_one: Ranges = ()  # the characters of long runs that have become lexemes of their own
    while found := conflicts(exact, known_overlap, keeps_words=False):
        one_by_one = merge([*one_by_one, *(s for each in found.values() for s in _freed(each))])
        if has_most_letters(one_by_one):
            while found := conflicts(rules, known_overlap, keeps_words=True):
                rules = _with_cuts(rules, found)
            return rules
        exact = _with_cuts(exact, found)
    return exact


def nonempty(term: RegexTerm) -> RegexTerm:
    return with_end_in(term, FIRST, EVERYTHING) if term.nullable else term


def _with_runs(expression: Expression) -> Expression:
    """In `([^<] | tag)*`, all the text between two tags becomes one lexeme."""
    match expression:
        case Sequence(parts) | Choice(parts):
            return type(expression)(tuple(map(_with_runs, parts)))
        case Loop(body, low, high):
            term, others = regular_options(body)
            if term is NOTHING or low > 1 or high < inf:
                return Loop(_with_runs(body), low, high)
            return _in_runs(term, _with_runs(others), low)
    return expression


def _in_runs(term: RegexTerm, others: Expression, low: int) -> Expression:
    """`(term | others)*`, or `+` if `low` is 1, in a form where no run follows another."""
    run = repeat(term)
    mixed = Sequence((run, Loop(Sequence((others, run)), low, inf)))
    return Choice((repeat(term, 1), mixed)) if low else mixed


def _freed(conflict: Conflict) -> Ranges:
    """The characters that a cut takes out of a long run."""
    run = conflict.rival
    if not isinstance(run, Repeat) or run.high <= SHORT_RUN:
        return ()
    starts = first_characters(run)
    return common(starts, conflict.taken) if run.high == inf else starts


def _with_cuts(rules: Rules, found: dict[int, Conflict]) -> Rules:
    numbers = count()

    def cut(leaf: RegexTerm | Name) -> Expression:
        if isinstance(leaf, RegexTerm) and (conflict := found.get(next(numbers))):
            return _cut(conflict)
        return leaf

    return rules.replaced(cut)


def _cut(conflict: Conflict) -> Expression:
    """One step smaller. A needless cut would make the pieces conflict with others in their turn."""
    term, taken = conflict.rival, conflict.taken
    match term:
        case Seq():
            place = _before_the_fault(term.parts, conflict)
            return Sequence((seq(*term.parts[:place]), seq(*term.parts[place:])))
        case Either():
            return Choice(term.parts)
        case Words():
            return _by_characters(sorted(term.texts))
        case Repeat():
            inner = nonempty(one_round(term.inner) if term.high == inf else term.inner)
            safe, risky = (with_end_in(inner, FIRST, each) for each in (invert(taken), taken))
            if NOTHING in (safe, risky) or term.high < inf:
                return Loop(inner, term.low, term.high)
            if term.low > 1:
                return Sequence((Loop(inner, term.low, term.low), _in_runs(safe, risky, 0)))
            return _in_runs(safe, risky, term.low)
    raise TypeError(term)


def _before_the_fault(parts: tuple[RegexTerm, ...], conflict: Conflict) -> int:
    """The place before the first part that runs on, or after it if it is the very first."""

    def runs_on(index: int) -> bool:
        start = seq(*parts[: index + 1])
        return any(intersect(overlap(each, start).then, conflict.taken) for each in conflict.passed)

    return bisect_left(range(len(parts)), True, lo=1, hi=len(parts) - 1, key=runs_on)


def _by_characters(texts: list[str]) -> Expression:
    """Sorted texts as a tree, in which they share their starts."""
    start = commonprefix(texts)  # noqa: RUF071  (they are not paths)
    shared = tuple(map(word, start))
    if len(texts) == 1:
        return Sequence(shared) if shared else EMPTY
    rests = groupby((text[len(start) :] for text in texts), lambda rest: rest[:1])
    return Sequence((*shared, Choice(tuple(_by_characters(list(each)) for _, each in rests))))
