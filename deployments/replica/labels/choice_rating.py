"""Gives each value of a greedy `choice` its share of the model's probability for all of them.

A `choice` is the whole reply, and a chat model would rather start a sentence. So its probability of
writing any one choice is next to nothing, and only the shares can be compared with a threshold.
"""

from deployments.protocol.events import FieldReport, Finish
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.labels.weigher import LabelWeigher
from deployments.replica.offload import offload
from deployments.replica.output.plan import ReplyPlan
from processors.labels.finder import LabelFinder
from processors.labels.search import measure_labels
from processors.notation.control_tokens import tokens_of
from processors.regex.terms import Words

MAX_MEASURED_CHOICES = 32  # Each takes up to two queries of one token.


def wants_shares(plan: ReplyPlan) -> bool:
    """Whether the reply is a greedy pick among a few choices, and is to be rated."""
    if plan.debiases_labels or not plan.reports_confidence:
        return False
    grammars = (each.grammar for each in plan.constraints.values())
    texts = (each.graph.nodes[0].scalars for each in grammars if not each.is_json)
    return any(isinstance(t, Words) and len(t.texts) <= MAX_MEASURED_CHOICES for t in texts)


class ChoiceRater:
    def __init__(self, plan: ReplyPlan, weigher: LabelWeigher) -> None:
        self._plan, self._weigher = plan, weigher

    async def with_shares(self, finish: Finish, prompt: EnginePrompt, tokens: list[int]) -> Finish:
        plan, vocabulary, fields = self._plan, self._plan.vocabulary, finish.fields
        if not (fields and fields.ratings and "" in fields.ratings):
            return finish
        finder = LabelFinder(plan.matcher, vocabulary)
        start, label = await offload(lambda: finder.follow(tokens))
        if label is None:
            return finish
        remainders = list(label.remainders.values())
        written = b"".join(vocabulary.tokens[token] for token in tokens[start:])
        paths = await offload(lambda: [tuple(tokens_of(vocabulary, each)) for each in remainders])
        if written not in remainders or start + max(map(len, paths)) > plan.budget:
            return finish  # The budget has cut the choice, or would cut another.
        model = self._weigher.next_tokens(prompt, tokens[:start])
        shares = await measure_labels(paths, model, vocabulary)
        others = [(each.decode(), p) for each, p in zip(label.remainders, shares, strict=True)]
        _, own_share = others.pop(remainders.index(written))
        others.sort(key=lambda each: -each[1])
        report = FieldReport(own_share, fields.ratings[""].overruled, others)
        return finish._replace(fields=fields._replace(ratings=fields.ratings | {"": report}))
