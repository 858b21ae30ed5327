"""A context-free grammar whose leaves are regex terms. GBNF and Lark are both read into it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf

from processors.regex.terms import EMPTY, NOTHING, Either, RegexTerm, Repeat, either, repeat, seq


@dataclass(frozen=True)
class Name:
    rule: str


@dataclass(frozen=True)
class Sequence:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Loop:
    body: "Expression"
    low: int
    high: float


@dataclass(frozen=True)
class Greedy:
    """A terminal that takes the longest match: `ab` is one name, and never two."""

    body: "Expression"


@dataclass(frozen=True)
class Token:
    """One token of the model, which is a lexeme of its own."""

    reference: str  # as the client wrote it, such as `!<think>`
    offset: int = field(compare=False)  # in the grammar's text


Leaf = RegexTerm | Name | Token
Expression = Leaf | Sequence | Choice | Loop | Greedy
Replace = Callable[[Leaf], Expression]


@dataclass(frozen=True, eq=False)
class Rules:
    start: Expression
    bodies: dict[str, Expression]

    def replaced(self, replace: Replace) -> "Rules":
        """Replaces every leaf. They are visited from left to right, and those of `start` last."""
        bodies = {name: replaced(body, replace) for name, body in self.bodies.items()}
        return Rules(replaced(self.start, replace), bodies)

    def reachable(self) -> "Rules":
        """Drops the unused rules, and puts each after those that it names, cycles aside."""
        bodies: dict[str, Expression] = {}
        seen: set[str] = set()
        stack = [("", names_in(self.start))]
        while stack:
            name, named = stack[-1]
            if following := next((each for each in named if each not in seen), None):
                seen.add(following)
                stack.append((following, names_in(self.bodies[following])))
                continue
            stack.pop()
            if stack:
                bodies[name] = self.bodies[name]
        return Rules(self.start, bodies)


def parts_of(expression: Expression) -> Iterator[Expression]:
    """Yields the expression and all its descendants."""
    yield expression
    match expression:
        case Sequence(parts) | Choice(parts):
            for part in parts:
                yield from parts_of(part)
        case Loop(body) | Greedy(body):
            yield from parts_of(body)


def names_in(expression: Expression) -> Iterator[str]:
    return (part.rule for part in parts_of(expression) if isinstance(part, Name))


def replaced(expression: Expression, replace: Replace) -> Expression:
    """Returns the same structure, with each leaf replaced."""
    match expression:
        case Sequence(parts) | Choice(parts):
            return type(expression)(tuple(replaced(part, replace) for part in parts))
        case Loop(body, low, high):
            return Loop(replaced(body, replace), low, high)
        case Greedy(body):
            return Greedy(replaced(body, replace))
    return replace(expression)


def joined(expression: Expression) -> Expression:
    """Merges each stretch that names no rule into a single regex term."""
    match expression:
        case Sequence(parts):
            return sequence(*map(joined, parts))
        case Choice(parts):
            return choice(*map(joined, parts))
        case Loop(body, low, high):
            return loop(joined(body), low, high)
        case Greedy(body) if body is NOTHING or body is EMPTY:
            return body
    return expression


def sequence(*expressions: Expression) -> Expression:
    """Builds a flat sequence, in which adjacent regex terms are merged."""
    parts: list[Expression] = []
    run: list[RegexTerm] = []
    for expression in expressions:
        for part in expression.parts if isinstance(expression, Sequence) else (expression,):
            if isinstance(part, RegexTerm):
                run.append(part)
            else:
                parts += [seq(*run), part]
                run = []
    parts = [part for part in (*parts, seq(*run)) if part is not EMPTY]
    if NOTHING in parts:
        return NOTHING
    if len(parts) > 1:
        return Sequence(tuple(parts))
    return parts[0] if parts else EMPTY


def choice(*expressions: Expression) -> Expression:
    """Builds a flat choice. Its regex terms are merged into one, which comes first."""
    flat = [p for each in expressions for p in (each.parts if isinstance(each, Choice) else [each])]
    term = either(*(part for part in flat if isinstance(part, RegexTerm)))
    others = dict.fromkeys(part for part in flat if not isinstance(part, RegexTerm))
    parts = [part for part in (term, *others) if part is not NOTHING]
    if len(parts) > 1:
        return Choice(tuple(parts))
    return parts[0] if parts else NOTHING


def loop(body: Expression, low: int, high: float) -> Expression:
    if isinstance(body, RegexTerm):
        return repeat(one_round(body) if high == inf else body, low, high)
    if high == 0:
        return EMPTY
    return body if low == high == 1 else Loop(body, low, high)


def one_round(term: RegexTerm) -> RegexTerm:
    """Drops the repeats that an unbounded loop makes redundant: `(a+ | b)*` is `(a | b)*`."""
    if isinstance(term, Either):
        return either(*map(one_round, term.parts))
    return term.inner if isinstance(term, Repeat) and term.low == 1 else term


def regular_options(expression: Expression) -> tuple[RegexTerm, Expression]:
    """Splits a `joined` expression into its regular options, as one term, and its other options."""
    first, *others = expression.parts if isinstance(expression, Choice) else (expression,)
    return (first, choice(*others)) if isinstance(first, RegexTerm) else (NOTHING, expression)
