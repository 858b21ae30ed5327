"""Splits a grammar's terms into the largest lexemes with which llguidance's lexer loses no text.

`lexer_conflicts.py` explains how it could lose some. Each round splits every lexeme that has a
conflict, so the result does not depend on the order in which a process holds a term's parts. A
lexeme of one character cannot run past another, so the rounds come to an end.

But where a word can end after any of its letters, as in `(name | "(" list ")")+`, each letter
would be a lexeme, and the parser would have to read every word of the vocabulary for each mask.
Only in such a grammar, words stay whole, and the texts that would split one are lost.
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
    Leaf,
    Loop,
    Name,
    Rules,
    Sequence,
    one_round,
    regular_options,
)
from processors.regex.ranges import EVERYTHING, Ranges, common, invert, merge
from processors.regex.rewrites import FIRST, with_end_in
from processors.regex.terms import (
    EMPTY,
    NOTHING,
    Either,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    repeat,
    seq,
    word,
)

SHORT_RUN_REPEATS = 4  # Few tokens fit within a run this short, so it is cheap however it is split.


def with_safe_lexemes(rules: Rules) -> Rules:
    bodies = {name: _with_runs(body) for name, body in rules.bodies.items()}
    rules = exact = Rules(_with_runs(rules.start), bodies)
    cached_overlap = cache(overlap)
    split_off: Ranges = ()  # the characters of long runs that have become lexemes of their own
    while found := conflicts(exact, cached_overlap, keeps_words=False):
        for conflict in found.values():
            split_off = merge([*split_off, *_characters_split_off(conflict)])
        if has_most_letters(split_off):
            while found := conflicts(rules, cached_overlap, keeps_words=True):
                rules = _with_splits(rules, found)
            return rules
        exact = _with_splits(exact, found)
    return exact


def nonempty(term: RegexTerm) -> RegexTerm:
    return with_end_in(term, FIRST, EVERYTHING) if term.nullable else term


def _with_runs(expression: Expression) -> Expression:
    """Groups a loop's regular rounds: in `([^<] | tag)*`, the text between tags is one lexeme."""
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
    """Builds `(term | others)*`, or `+` if `low` is 1, so that no run of `term` follows another."""
    run = repeat(term)
    mixed = Sequence((run, Loop(Sequence((others, run)), low, inf)))
    return Choice((repeat(term, 1), mixed)) if low else mixed


def _characters_split_off(conflict: Conflict) -> Ranges:
    """Returns the characters that become lexemes of their own, if the rival is a long run."""
    run = conflict.rival
    if not isinstance(run, Repeat) or run.high <= SHORT_RUN_REPEATS:
        return ()
    starts = first_characters(run)
    return common(starts, conflict.taken) if run.high == inf else starts


def _with_splits(rules: Rules, found: dict[int, Conflict]) -> Rules:
    numbers = count()

    def split(leaf: Leaf) -> Expression:
        if not isinstance(leaf, Name) and (conflict := found.get(next(numbers))):
            return _split(conflict)
        return leaf

    return rules.replaced(split)


def _split(conflict: Conflict) -> Expression:
    """Splits the rival by one level only, as each needless piece could cause new conflicts."""
    term, taken = conflict.rival, conflict.taken
    match term:
        case Seq():
            index = _split_index(term.parts, conflict)
            return Sequence((seq(*term.parts[:index]), seq(*term.parts[index:])))
        case Either():
            return Choice(term.parts)
        case Words():
            return _character_trie(sorted(term.texts))
        case Repeat():
            inner = nonempty(one_round(term.inner) if term.high == inf else term.inner)
            safe, risky = (with_end_in(inner, FIRST, each) for each in (invert(taken), taken))
            if NOTHING in (safe, risky) or term.high < inf:
                return Loop(inner, term.low, term.high)
            if term.low > 1:
                return Sequence((Loop(inner, term.low, term.low), _in_runs(safe, risky, 0)))
            return _in_runs(safe, risky, term.low)
    raise TypeError(term)


def _split_index(parts: tuple[RegexTerm, ...], conflict: Conflict) -> int:
    """Returns the index of the first part that runs past another lexeme, but at least 1."""

    def runs_on(index: int) -> bool:
        start = seq(*parts[: index + 1])
        return any(
            intersect(overlap(each, start).continuations, conflict.taken)
            for each in conflict.overrun
        )

    return bisect_left(range(len(parts)), True, lo=1, hi=len(parts) - 1, key=runs_on)


def _character_trie(texts: list[str]) -> Expression:
    """Builds a trie of the sorted texts, with a lexeme for each character."""
    start = commonprefix(texts)  # noqa: RUF071  (they are not paths)
    shared = tuple(map(word, start))
    if len(texts) == 1:
        return Sequence(shared) if shared else EMPTY
    rests = groupby((text[len(start) :] for text in texts), lambda rest: rest[:1])
    return Sequence((*shared, Choice(tuple(_character_trie(list(each)) for _, each in rests))))
