"""Chooses the listed values of one reply. The engine stops before each, and goes on after it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from math import prod
from random import Random
from typing import Any, NamedTuple

from deployments.protocol.events import FieldReport, Finish
from deployments.protocol.requests import ShownSchema
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.family import Family
from deployments.replica.labels.next_tokens import EngineNextTokens
from deployments.replica.labels.weigher import LabelWeigher
from deployments.replica.offload import offload
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.reports import pointer_in_call
from processors.labels.finder import LabelFinder, OpenLabel
from processors.labels.search import Tokens
from processors.masking.token_mask import MaskPool
from processors.notation.control_tokens import token_bytes, tokens_of
from processors.reply.tokens import SampledToken, TokenLogprobs
from processors.tokens import bitmask


class _Chosen(NamedTuple):
    start: int  # the index of its first token in the reply
    tokens: list[int]
    report: FieldReport
    probabilities: dict[str, float]  # by each value's JSON


class LabelChooser:
    def __init__(
        self, plan: ReplyPlan, weigher: LabelWeigher, family: Family, schema: ShownSchema | None
    ) -> None:
        """`schema` is the one that the prompt shows, if it shows one."""
        self._plan, self._weigher, self._family, self._schema = plan, weigher, family, schema
        self._finder = LabelFinder(plan.matcher, plan.vocabulary)
        self._open: tuple[OpenLabel, int] | None = None  # with the token that the engine sampled
        self._chosen: dict[str, _Chosen] = {}  # by the pointer that the client knows
        self._random: Random | None = None

    @property
    def is_at_label(self) -> bool:
        return self._open is not None

    def has_label_after(self, tokens: list[int]) -> bool:
        """False if tokens have been taken back since the label was found."""
        return self.is_at_label and tokens == self._finder.tokens

    async def start_run(self, tokens: list[int]) -> None:
        self._open = None
        await offload(lambda: self._finder.go_to(tokens))

    async def up_to_label(self, output: EngineOutput) -> EngineOutput:
        """Returns the output without the token that would choose a value, or those after it."""
        count, label = await offload(lambda: self._finder.follow(output.tokens))
        if label is None:
            return output
        self._open, end = (label, output.tokens[count]), len(self._finder.tokens)
        conflicts = tuple(each for each in output.conflicts if each.end <= end)
        return output.split(count)[0]._replace(conflicts=conflicts)

    async def choose(
        self, prompt: EnginePrompt, temperature: float, seed: int | None
    ) -> EngineOutput:
        """Returns the tokens of the chosen value, and the forced ones that follow it."""
        assert self._open
        (label, engines_token), finder, plan = self._open, self._finder, self._plan
        values, remainders = list(label.remainders), list(label.remainders.values())
        paths = await offload(lambda: [tuple(tokens_of(plan.vocabulary, r)) for r in remainders])
        model, start = self._weigher.next_tokens(prompt, finder.tokens), len(finder.tokens)
        if start + max(map(len, paths)) >= plan.budget:  # Not every value fits, so none is weighed.
            return await self._write(model, (engines_token,), longer=[])
        weights = await self._weigher.weigh(paths, model, self._prior_head(label), self._schema)
        probabilities = weights.probabilities
        index = probabilities.index(max(probabilities))
        if temperature:
            self._random = self._random or Random(seed)
            (index,) = self._random.choices(range(len(paths)), probabilities)

        documents = finder.matcher.progress.documents
        is_json = plan.constraints[documents[-1].key].grammar.is_json
        pointer = label.pointer
        if documents[-1].label == "calls":
            pointer = pointer_in_call(pointer, len(documents) - 1) or pointer
        texts = [value.decode() if is_json else json.dumps(value.decode()) for value in values]
        by_value = dict(zip(texts, probabilities, strict=True))
        others = _ranked({text: p for text, p in by_value.items() if text != texts[index]})
        report = FieldReport(probabilities[index], not weights.is_first_choice_a_label, others)
        self._chosen[pointer] = _Chosen(start, list(paths[index]), report, by_value)

        own = remainders[index]
        longer = [rest[len(own) :] for rest in remainders if rest.startswith(own) and rest != own]
        return await self._write(model, paths[index], longer)

    def with_probabilities(self, finish: Finish, tokens: list[int]) -> Finish:
        """Puts our probabilities in the place of those that were read off single tokens."""
        if not (finish.fields and finish.fields.ratings is not None):
            return finish
        ratings, items = dict(finish.fields.ratings), defaultdict(list)
        for pointer, chosen in self._chosen.items():
            if tokens[chosen.start : chosen.start + len(chosen.tokens)] == chosen.tokens:
                ratings[pointer] = chosen.report  # It has not been taken back.
                array, _, index = pointer.rpartition("/")
                if index.isdigit():
                    items[array].append(chosen)
        ratings |= {array: _array_report(chosen) for array, chosen in items.items()}
        return finish._replace(fields=finish.fields._replace(ratings=ratings))

    def _prior_head(self, label: OpenLabel) -> list[int]:
        family, vocabulary = self._family, self._plan.vocabulary
        opener = family.answer_opener
        if self._finder.matcher.progress.labels == ("calls",):
            opener = "" if family.may_omit_opener else family.opener + family.gap
        return vocabulary.encode(opener) + tokens_of(vocabulary, label.bare_context)

    async def _write(
        self, model: EngineNextTokens, path: Tokens, longer: list[bytes]
    ) -> EngineOutput:
        """`longer` has the rest of each value that starts with the chosen one."""
        sampled: list[SampledToken] = []
        for token in path:
            sampled.append(await self._take(model, sampled, token))
        if longer:  # The model must not go on to one of those, so the value is ended here.
            ending = self._ending(await model.likeliest(path), {rest[:1] for rest in longer})
            sampled.append(await self._take(model, sampled, ending))
        sampled += await offload(lambda: list(self._forced()))
        return EngineOutput([each.token for each in sampled], sampled)

    async def _take(
        self, model: EngineNextTokens, earlier: list[SampledToken], token: int
    ) -> SampledToken:
        logprobs = None
        if self._plan.sampling.logprobs is not None:
            prefix = tuple(each.token for each in earlier)
            top = await model.likeliest(prefix)
            own = top[token] if token in top else await model.of_token(prefix, token)
            logprobs = TokenLogprobs(own, tuple(top.items()))
        return SampledToken(token, await offload(lambda: self._finder.take(token)), logprobs)

    def _ending(self, likeliest: dict[int, float], continuations: set[bytes]) -> int:
        vocabulary, mask = self._plan.vocabulary, self._finder.matcher.mask()
        allowed = bitmask.tokens_in(vocabulary.cached(MaskPool).bits_of(mask))
        endings = [t for t in allowed if token_bytes(vocabulary, t)[:1] not in continuations]
        # A closing marker may start as a longer value does. The masks then decide, as ever.
        return max(endings or allowed, key=lambda token: likeliest.get(token, float("-inf")))

    def _forced(self) -> Iterator[SampledToken]:
        finder, plan = self._finder, self._plan
        while (
            plan.may_jump and len(finder.tokens) < plan.budget and (run := finder.matcher.forced())
        ):
            yield SampledToken(run[0], finder.take(run[0]), took_step=False)


def _ranked(probabilities: dict[str, float]) -> list[tuple[Any, float]]:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])
    return [(json.loads(text), probability) for text, probability in ranked]


def _array_report(items: list[_Chosen]) -> FieldReport:
    """Its alternatives are all the values, each with its probability of being some item."""
    values = {value for item in items for value in item.probabilities}
    included = {
        value: 1 - prod(1 - item.probabilities.get(value, 0) for item in items)
        for value in sorted(values)
    }
    probability = prod(item.report.probability for item in items)
    return FieldReport(probability, any(item.report.overruled for item in items), _ranked(included))
