"""Spells Lark's `%ignore` out: what it names may come before, between and after the terminals."""

from math import inf

from processors.grammars.overlaps import has_most_letters, overlap
from processors.grammars.rules import Expression, Greedy, Loop, Name, Rules, Sequence, one_round
from processors.regex.rewrites import FIRST, with_end_in
from processors.regex.terms import RegexTerm, either, invert, optional, repeat, seq
from processors.schema.graph.lark_lowering import alternatives


def with_gaps(rules: Rules, ignored: list[RegexTerm]) -> Rules:
    """Terminals become `Greedy`, for such a grammar was written with a lexer in mind.

    A comment to the end of its line takes all that it can, so only a line break can follow it. It
    joins the terminals that start with one. On its own, it would be in conflict with every other.
    """
    takes = {term: overlap(term, term).then for term in ignored}
    comments = [term for term in ignored if has_most_letters(takes[term])]

    def or_commented(term: RegexTerm) -> RegexTerm:
        commented = (seq(c, with_end_in(term, FIRST, invert(takes[c]))) for c in comments)
        return either(term, *commented)

    blank = one_round(either(*(term for term in ignored if term not in comments)))
    # A comment is no part of a run of blanks, which would run on over the `/` of `a / b`.
    run = Greedy(repeat(either(*(part for part in alternatives(blank) if part.most == 1))))
    longer = either(*(part for part in alternatives(or_commented(blank)) if part.most > 1))
    gap = Sequence((run, Loop(Sequence((Greedy(longer), run)), 0, inf)))

    def spaced(leaf: RegexTerm | Name) -> Expression:
        if isinstance(leaf, RegexTerm) and leaf.most:
            return Sequence((Greedy(or_commented(leaf)), gap))
        return leaf

    rules = rules.replaced(spaced)
    return Rules(Sequence((gap, rules.start, Greedy(optional(either(*comments))))), rules.bodies)
