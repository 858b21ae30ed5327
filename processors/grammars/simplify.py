"""Turns as much of a grammar as it can into regular terms, which are far cheaper to mask.

llguidance's lexer tries a whole vocabulary within one lexeme in about a millisecond. Its parser,
given a lexeme for each character, takes many times as long.
"""

from collections import Counter
from collections.abc import Mapping
from math import inf

from processors.errors import SchemaError
from processors.grammars.rules import (
    Choice,
    Expression,
    Greedy,
    Loop,
    Name,
    Rules,
    Sequence,
    choice,
    joined,
    loop,
    names_in,
    parts_of,
    regular_options,
    replaced,
    sequence,
)
from processors.regex.rewrites import FIRST, LAST
from processors.regex.search import reach
from processors.regex.terms import EMPTY, NOTHING, Compound, RegexTerm, Words, per_term

PASSES = 3  # one does for all but rules that lead back to each other
MAX_COPIED = 5000  # the size of a term that is copied to each of its uses
MAX_DEPTH = 40  # of a term that joins others. llguidance limits the nesting of a regex.
MAX_MOVED = 100  # the parts of a rule that moves into its only use
MAX_OWED = 20_000  # characters. A forced run is worked out in one go, while the batch waits.


def simplified(rules: Rules) -> Rules:
    """Every rule of the result can be finished. Raises SchemaError."""
    for number in range(PASSES):
        rules = _inlined(rules.reachable(), number)
    return _finishable(rules.reachable()).reachable()


def _inlined(rules: Rules, number: int) -> Rules:
    """A rule's regular options go to its uses, where they may join their neighbours."""
    uses = Counter(n for body in (rules.start, *rules.bodies.values()) for n in names_in(body))
    bodies: dict[str, Expression] = {}
    inlined: dict[RegexTerm | Name, Expression] = {}

    def expanded(body: Expression) -> Expression:
        return joined(replaced(body, lambda leaf: inlined.get(leaf, leaf)))

    for name, body in rules.bodies.items():
        body = bodies[name] = _with_loops(name, expanded(body))
        term, others = regular_options(body)
        if _depth(term) > MAX_DEPTH:
            continue
        if uses[name] == 1 and _can_move(name, body):
            inlined[Name(name)] = body
        elif term is not NOTHING and _size(term) <= MAX_COPIED:
            if not isinstance(others, RegexTerm | Name):
                bodies[f"{name}/{number}"], others = others, Name(f"{name}/{number}")
            bodies[name] = inlined[Name(name)] = choice(term, others)
    return Rules(expanded(rules.start), bodies)


def _can_move(name: str, body: Expression) -> bool:
    parts = list(parts_of(body))
    return len(parts) <= MAX_MOVED and Name(name) not in parts


def _with_loops(name: str, body: Expression) -> Expression:
    """`r ::= a r | b` is `a* b`, and `r ::= r a | b` is `b a*`."""
    repeated, others = _peeled(body, Name(name), FIRST)
    body = sequence(others, loop(repeated, 0, inf))
    repeated, others = _peeled(body, Name(name), LAST)
    return sequence(loop(repeated, 0, inf), others)


def _peeled(expression: Expression, name: Name, end: int) -> tuple[Expression, Expression]:
    """What goes with `name` in the options that have it at that end, and the other options."""
    match expression:
        case Name() if expression == name:
            return EMPTY, NOTHING
        case Choice(parts):
            repeated, others = zip(*(_peeled(part, name, end) for part in parts), strict=True)
            if any(each is not NOTHING for each in repeated):
                return choice(*repeated), choice(*others)
        case Loop(body, low=0, high=1):
            once, other = _peeled(body, name, end)
            if once is not NOTHING:
                return once, choice(other, EMPTY)
        case Sequence(parts):
            once, other = _peeled(parts[end], name, end)
            if once is not NOTHING and end == FIRST:
                return sequence(once, *parts[1:]), sequence(other, *parts[1:])
            if once is not NOTHING:
                return sequence(*parts[:-1], once), sequence(*parts[:-1], other)
    return NOTHING, expression


def _finishable(rules: Rules) -> Rules:
    least, before = dict.fromkeys(rules.bodies, inf), None
    while least != before:
        before = dict(least)
        for name, body in rules.bodies.items():
            least[name] = _least(body, least)
    if _least(rules.start, least) == inf:
        raise SchemaError("unsatisfiable_schema", "no text matches the grammar")
    rules = rules.replaced(lambda leaf: leaf if _least(leaf, least) < inf else NOTHING)
    rules = Rules(joined(rules.start), {name: joined(body) for name, body in rules.bodies.items()})
    for body in (rules.start, *rules.bodies.values()):
        for part in parts_of(body):
            owed = reach(part) if isinstance(part, RegexTerm) else _least(part, least)
            if owed > MAX_OWED:
                detail = f"a part of the grammar needs more than {MAX_OWED:,} characters"
                raise SchemaError("schema_too_complex", detail)
    return rules


def _least(expression: Expression, of_rules: Mapping[str, float]) -> float:
    """The length of its shortest text, or a little more than MAX_OWED."""
    match expression:
        case Name(rule):
            return of_rules[rule]
        case Sequence(parts):
            least = sum(_least(part, of_rules) for part in parts)
        case Choice(parts):
            least = min(_least(part, of_rules) for part in parts)
        case Loop(body, low):
            least = low and low * _least(body, of_rules)
        case Greedy(body):
            least = _least(body, of_rules)
        case _:
            least = expression.least
    return least if least == inf else min(least, MAX_OWED + 1)


@per_term
def _size(term: RegexTerm) -> int:
    if isinstance(term, Words):
        return sum(map(len, term.texts))
    return 1 + sum(map(_size, term.parts)) if isinstance(term, Compound) else 1


@per_term
def _depth(term: RegexTerm) -> int:
    return 1 + max(map(_depth, term.parts)) if isinstance(term, Compound) else 1
