"""Rewrites Lark's `%ignore` as rules: ignored text may come before and after each terminal."""

from math import inf

from processors.grammars.overlaps import has_most_letters, overlap
from processors.grammars.rules import Expression, Greedy, Leaf, Loop, Rules, Sequence, one_round
from processors.regex.ranges import invert
from processors.regex.rewrites import FIRST, with_end_in
from processors.regex.terms import RegexTerm, either, optional, repeat, seq
from processors.schema.graph.lark_builder import alternatives


def with_ignored(rules: Rules, ignored: list[RegexTerm]) -> Rules:
    """Adds a gap of ignored text around the terminals.

    The terminals become `Greedy`, because such a grammar was written with a lexer in mind.

    A line comment consumes all that it can, so only a line break can follow it. As a lexeme of its
    own it would conflict with every other. So it becomes an optional prefix of the terminals that
    start with a line break.
    """
    continuations = {term: overlap(term, term).continuations for term in ignored}
    line_comments = [term for term in ignored if has_most_letters(continuations[term])]

    def with_optional_comment(term: RegexTerm) -> RegexTerm:
        commented = (
            seq(comment, with_end_in(term, FIRST, invert(continuations[comment])))
            for comment in line_comments
        )
        return either(term, *commented)

    blank = one_round(either(*(term for term in ignored if term not in line_comments)))
    # Only single characters form a run. A run with comments in it would consume the `/` of `a / b`.
    run = Greedy(repeat(either(*(part for part in alternatives(blank) if part.max_length == 1))))
    longer = either(
        *(part for part in alternatives(with_optional_comment(blank)) if part.max_length > 1)
    )
    gap = Sequence((run, Loop(Sequence((Greedy(longer), run)), 0, inf)))

    def followed_by_gap(leaf: Leaf) -> Expression:
        if isinstance(leaf, RegexTerm) and leaf.max_length:
            return Sequence((Greedy(with_optional_comment(leaf)), gap))
        return leaf

    rules = rules.replaced(followed_by_gap)
    last_comment = Greedy(optional(either(*line_comments)))
    return Rules(Sequence((gap, rules.start, last_comment)), rules.bodies)
