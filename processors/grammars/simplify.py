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
    Leaf,
    Loop,
    Name,
    Rules,
    Sequence,
    Token,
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
from processors.regex.search import max_completion_length
from processors.regex.terms import EMPTY, NOTHING, Compound, RegexTerm, Words, per_term

INLINING_PASSES = 3  # One pass is enough, except for mutually recursive rules.
MAX_COPIED_SIZE = 5000  # A larger term is not copied to each use of its rule. See `_size`.
MAX_INLINED_DEPTH = 40  # A deeper term is not inlined, as llguidance limits a regex's nesting.
MAX_MOVED_PARTS = 100  # A rule with more parts is not moved into its only use.
# The limit on any part's shortest text. A forced run is computed at once, while the batch waits.
MAX_REQUIRED_CHARS = 20_000


def simplified(rules: Rules) -> Rules:
    """Returns equivalent rules, each of which matches some text. Raises SchemaError."""
    for pass_number in range(INLINING_PASSES):
        rules = _inlined(rules.reachable(), pass_number)
    return _productive(rules.reachable()).reachable()


def _inlined(rules: Rules, pass_number: int) -> Rules:
    """Copies each rule's regular options to its uses, where they may merge with adjacent terms."""
    uses = Counter(n for body in (rules.start, *rules.bodies.values()) for n in names_in(body))
    bodies: dict[str, Expression] = {}
    inlined: dict[Leaf, Expression] = {}

    def expanded(body: Expression) -> Expression:
        return joined(replaced(body, lambda leaf: inlined.get(leaf, leaf)))

    for name, body in rules.bodies.items():
        body = bodies[name] = _with_loops(name, expanded(body))
        term, others = regular_options(body)
        if _depth(term) > MAX_INLINED_DEPTH:
            continue
        if uses[name] == 1 and _can_move(name, body):
            inlined[Name(name)] = body
        elif term is not NOTHING and _size(term) <= MAX_COPIED_SIZE:
            if not isinstance(others, RegexTerm | Name):
                remainder = f"{name}/{pass_number}"
                bodies[remainder] = others
                others = Name(remainder)
            bodies[name] = inlined[Name(name)] = choice(term, others)
    return Rules(expanded(rules.start), bodies)


def _can_move(name: str, body: Expression) -> bool:
    parts = list(parts_of(body))
    return len(parts) <= MAX_MOVED_PARTS and Name(name) not in parts


def _with_loops(name: str, body: Expression) -> Expression:
    """Turns recursion into loops: `r ::= a r | b` is `a* b`, and `r ::= r a | b` is `b a*`."""
    repeated, others = _split_recursive(body, Name(name), FIRST)
    body = sequence(others, loop(repeated, 0, inf))
    repeated, others = _split_recursive(body, Name(name), LAST)
    return sequence(loop(repeated, 0, inf), others)


def _split_recursive(expression: Expression, name: Name, end: int) -> tuple[Expression, Expression]:
    """Separates the options that have `name` at one `end`, FIRST or LAST, from the others.

    Returns those options with the name taken off, and the other options.
    """
    match expression:
        case Name() if expression == name:
            return EMPTY, NOTHING
        case Choice(parts):
            repeated, others = zip(
                *(_split_recursive(part, name, end) for part in parts), strict=True
            )
            if any(each is not NOTHING for each in repeated):
                return choice(*repeated), choice(*others)
        case Loop(body, low=0, high=1):
            once, other = _split_recursive(body, name, end)
            if once is not NOTHING:
                return once, choice(other, EMPTY)
        case Sequence(parts):
            once, other = _split_recursive(parts[end], name, end)
            if once is not NOTHING and end == FIRST:
                return sequence(once, *parts[1:]), sequence(other, *parts[1:])
            if once is not NOTHING:
                return sequence(*parts[:-1], once), sequence(*parts[:-1], other)
    return NOTHING, expression


def _productive(rules: Rules) -> Rules:
    """Removes the options that match no text, and refuses a part that needs too much text."""
    lengths, before = dict.fromkeys(rules.bodies, inf), None
    while lengths != before:
        before = dict(lengths)
        for name, body in rules.bodies.items():
            lengths[name] = _min_length(body, lengths)
    if _min_length(rules.start, lengths) == inf:
        raise SchemaError("unsatisfiable_schema", "no text matches the grammar")
    rules = rules.replaced(lambda leaf: leaf if _min_length(leaf, lengths) < inf else NOTHING)
    rules = Rules(joined(rules.start), {name: joined(body) for name, body in rules.bodies.items()})
    for body in (rules.start, *rules.bodies.values()):
        for part in parts_of(body):
            required = (
                max_completion_length(part)
                if isinstance(part, RegexTerm)
                else _min_length(part, lengths)
            )
            if required > MAX_REQUIRED_CHARS:
                detail = f"a part of the grammar needs more than {MAX_REQUIRED_CHARS:,} characters"
                raise SchemaError("schema_too_complex", detail)
    return rules


def _min_length(expression: Expression, rule_lengths: Mapping[str, float]) -> float:
    """Returns the length of the shortest text, capped just above the limit, or inf for none."""
    match expression:
        case Name(rule):
            return rule_lengths[rule]
        case Sequence(parts):
            length = sum(_min_length(part, rule_lengths) for part in parts)
        case Choice(parts):
            length = min(_min_length(part, rule_lengths) for part in parts)
        case Loop(body, low):
            length = low * _min_length(body, rule_lengths) if low else 0
        case Greedy(body):
            length = _min_length(body, rule_lengths)
        case Token():
            length = 1
        case _:
            length = expression.min_length
    return length if length == inf else min(length, MAX_REQUIRED_CHARS + 1)


@per_term
def _size(term: RegexTerm) -> int:
    """Counts the term's nodes and the characters of its words."""
    if isinstance(term, Words):
        return sum(map(len, term.texts))
    return 1 + sum(map(_size, term.parts)) if isinstance(term, Compound) else 1


@per_term
def _depth(term: RegexTerm) -> int:
    return 1 + max(map(_depth, term.parts)) if isinstance(term, Compound) else 1
