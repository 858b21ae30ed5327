"""Gives each label a probability: the model's for this input, over the model's for no input.

The labels' tokens form a tree, and the model is asked only where it branches. Take `card_fee`,
`card_lost` and `refund`, with these probabilities for the input and for no input:

    card     0.6 / 0.8 = 0.75       _fee     0.9 / 0.3 = 3          card_fee     0.75 * 3    = 2.25
                                    _lost    0.1 / 0.7 = 0.14       card_lost    0.75 * 0.14 = 0.11
    refund   0.4 / 0.1 = 4                                          refund                     4

The weights are then scaled to sum to 1. Branches are looked into from the heaviest down, and the
labels in one that is too light to matter count as equally likely. The example leaves out
`PRIOR_EXPONENT`.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import exp, log
from statistics import fmean
from typing import NamedTuple, Protocol

from processors.tokens.vocabulary import Vocabulary

# The prior is raised to this power. With 1, a label that it makes very rare wins too easily.
PRIOR_EXPONENT = 0.85
MAX_ROUNDS = 4  # The branches of one round are looked into side by side.
BRANCHES_PER_ROUND = 4
LIGHTEST_BRANCH = 0.1  # relative to the heaviest label. A lighter branch is not looked into.
MAX_EXACT_CHILDREN = 8  # With more, a token that is not among the likeliest gets an upper bound.
_MIN_PROBABILITY = 1e-30
_END = -1  # in place of a token, for a label that ends where longer ones go on

Tokens = tuple[int, ...]


class NextTokens(Protocol):
    """The model's log probabilities for the token after one prompt and `prefix`."""

    async def likeliest(self, prefix: Tokens) -> dict[int, float]:
        """Returns the top tokens, from the first choice down."""

    async def of_token(self, prefix: Tokens, token: int) -> float: ...


class LabelWeights(NamedTuple):
    probabilities: list[float]  # They sum to 1.
    label_mass: float  # the model's own probability of starting any label
    is_first_choice_a_label: bool


class _Branch(NamedTuple):
    prefix: Tokens  # the tokens that its labels share
    labels: list[int]  # their indices
    log_ratio: float = 0

    @property
    def label_weight(self) -> float:
        """The logarithm of each label's weight, if the model does not tell them apart."""
        return self.log_ratio - (1 - PRIOR_EXPONENT) * log(len(self.labels))

    @property
    def total_weight(self) -> float:
        return self.label_weight + log(len(self.labels))


async def weigh_labels(
    paths: Sequence[Tokens], model: NextTokens, priors: Sequence[NextTokens], vocabulary: Vocabulary
) -> LabelWeights:
    """`paths` are the labels' tokens, all different. A prior is the model with an empty input."""

    async def split(branch: _Branch) -> list[_Branch]:
        prefix, children = _children(branch, paths)
        own, *empty = await asyncio.gather(
            *(_probabilities(each, prefix, list(children), vocabulary) for each in (model, *priors))
        )
        prior = {token: fmean(each[token] for each in empty) for token in children}
        ratios = {token: own[token] / prior[token] ** PRIOR_EXPONENT for token in children}
        return [
            _Branch((*prefix, token), labels, branch.log_ratio + log(ratios[token]))
            for token, labels in children.items()
        ]

    root = _Branch((), list(range(len(paths))))
    branches, rounds = await split(root) if len(paths) > 1 else [root], 1
    while chosen := _worth_splitting(branches, is_last_resort=rounds >= MAX_ROUNDS):
        parts = await asyncio.gather(*map(split, chosen))
        branches = [each for each in branches if each not in chosen]
        branches += [each for part in parts for each in part]
        rounds += 1
    highest = max(each.label_weight for each in branches)
    weights = {
        label: exp(each.label_weight - highest) for each in branches for label in each.labels
    }
    total = sum(weights.values())

    prefix, children = _children(root, paths)
    first = await _probabilities(model, prefix, list(children), vocabulary)
    first_choice = next(iter(await model.likeliest(prefix)))
    return LabelWeights(
        [weights[label] / total for label in root.labels],
        label_mass=min(sum(first.values()), 1),
        is_first_choice_a_label=_child_of(vocabulary, list(children))(first_choice) is not None,
    )


async def measure_labels(
    paths: Sequence[Tokens], model: NextTokens, vocabulary: Vocabulary
) -> list[float]:
    """Returns the model's own probabilities, scaled to sum to 1. It looks into every branch."""
    weights = [1.0] * len(paths)

    async def split(branch: _Branch) -> None:
        if len(branch.labels) == 1:
            return
        prefix, children = _children(branch, paths)
        own = await _probabilities(model, prefix, list(children), vocabulary, len(children))
        for token, labels in children.items():
            for label in labels:
                weights[label] *= own[token]
        await asyncio.gather(*(split(_Branch((*prefix, t), children[t])) for t in children))

    await split(_Branch((), list(range(len(paths)))))
    total = sum(weights)
    return [weight / total for weight in weights]


def _worth_splitting(branches: list[_Branch], is_last_resort: bool) -> list[_Branch]:
    """After the last round, it goes on only for as long as several labels share the top ratio."""
    best = max(branches, key=lambda each: each.label_weight)
    if is_last_resort:
        return [best] if len(best.labels) > 1 else []
    least = best.label_weight + log(LIGHTEST_BRANCH)
    heavy = [each for each in branches if len(each.labels) > 1 and each.total_weight >= least]
    return sorted(heavy, key=lambda each: -each.total_weight)[:BRANCHES_PER_ROUND]


def _children(branch: _Branch, paths: Sequence[Tokens]) -> tuple[Tokens, dict[int, list[int]]]:
    """Goes on to where the branch's labels part, and groups them by their next token."""
    prefix = branch.prefix
    while True:
        children = defaultdict(list)
        for label in branch.labels:
            path = paths[label]
            children[path[len(prefix)] if len(path) > len(prefix) else _END].append(label)
        if len(children) > 1 or _END in children:
            return prefix, children
        prefix += tuple(children)


async def _probabilities(
    source: NextTokens,
    prefix: Tokens,
    children: list[int],
    vocabulary: Vocabulary,
    max_exact_children: int = MAX_EXACT_CHILDREN,
) -> dict[int, float]:
    likeliest, child_of = await source.likeliest(prefix), _child_of(vocabulary, children)
    found = dict.fromkeys(children, 0.0)
    for token, logprob in likeliest.items():
        if (child := child_of(token)) is not None:
            found[child] += exp(logprob)
    rare = [child for child in children if not found[child]]
    found |= dict.fromkeys(rare, exp(min(likeliest.values())))  # an upper bound
    if len(children) <= max_exact_children:
        rare = [child for child in rare if child != _END]
        logprobs = await asyncio.gather(*(source.of_token(prefix, child) for child in rare))
        found |= zip(rare, map(exp, logprobs), strict=True)
    return {child: max(probability, _MIN_PROBABILITY) for child, probability in found.items()}


def _child_of(vocabulary: Vocabulary, children: list[int]) -> Callable[[int], int | None]:
    """Returns a function that says which child a token counts for.

    `Yes` and ` yes` count for `yes`, and all punctuation for the end of a label.
    """

    def folded(token: int) -> bytes:
        return vocabulary.text(token).strip().lower()

    tokens = set(children) - {_END}
    counts = Counter(map(folded, tokens))
    by_text = {folded(token): token for token in tokens if counts[folded(token)] == 1}
    first_bytes = {vocabulary.text(token)[:1] for token in tokens}

    def child_of(token: int) -> int | None:
        if token in tokens:
            return token
        if folded(token) and folded(token) in by_text:
            return by_text[folded(token)]
        first = vocabulary.text(token)[:1]
        goes_on = first in first_bytes or first.isalnum() or first == b"_"
        return _END if _END in children and not goes_on else None

    return child_of
