"""Reviews each conflict in a choice: what did the model mean, and what is to be done about it?

Take `{"due": "0314-12-22"}`, where the mask removed `/` after `03`. A *probe* runs the model from
the value's start with no mask, and gets `03/14/2024`. The request holds that, so it is data. The
reply goes back to the value's start, with a note on the rule in its prompt. If the model then
writes `2024-03-14`, which is the same data, the reply goes on. If not, it ends in `value_altered`.
"""

import json
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import exp
from typing import Any, NamedTuple

from deployments.protocol.events import Alteration, FieldReports, Finish
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.offload import offload_if
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.reports import pointer_in_call
from processors.alteration import meant as reading
from processors.alteration import verdicts
from processors.alteration.data import RequestText, squeezed
from processors.alteration.locating import open_array, scalar_at
from processors.alteration.rules import Rule, first_of, rules_at, steps_of
from processors.alteration.verdicts import KEPT, Scalar, Verdict
from processors.document.outline import Value, outline
from processors.errors import shorten
from processors.matcher import Constraint
from processors.notation.lexicon import token_bytes, tokens_of
from processors.reply.tokens import Conflict, SampledToken, TokenLogprobs
from processors.tokens.vocabulary import Vocabulary

MAX_REWRITES = 16  # of one choice, for each feeds its prompt again
LOST = 0.01  # a first choice's probability, below which a probe is not worth more steps
LONG_DOCUMENT = 512  # tokens. A longer one is read on a thread

# Runs the model on a prompt and a reply's first tokens, until the callback has seen enough.
Probe = Callable[[EnginePrompt, list[int], Callable[[list[SampledToken]], bool]], Awaitable[None]]


@dataclass
class RequestFacts:
    """What the choices of one prompt need in order to judge a value."""

    accepts: bool  # `on_altered: accept`
    texts: list[str]
    schema: str | None
    tools: list[dict[str, Any]]
    prompt_with_notes: Callable[[list[str], int], Awaitable[EnginePrompt | None]]

    @cached_property
    def text(self) -> RequestText:
        return RequestText(self.texts)

    @cached_property
    def parsed_schema(self) -> Any:
        return json.loads(self.schema or "true")

    def parameters_of(self, name: str) -> Any:
        functions = (tool["function"] for tool in self.tools)
        return next((each.get("parameters") for each in functions if each["name"] == name), True)


class Restart(NamedTuple):
    """The engine's run is over. Only the reply's first `kept` tokens stand."""

    kept: int
    prompt: EnginePrompt | None = None  # None: the reply ends there, with an altered value
    forced: tuple[int, ...] = ()  # that come next
    reviewed_place: int | None = None


class _Document(NamedTuple):
    """The JSON of a document so far. Offsets count its bytes, before each token."""

    constraint: Constraint
    start: int
    text: bytes
    offsets: list[int]

    def offset_of(self, place: int) -> int:
        return self.offsets[place - self.start]


class _Target(NamedTuple):
    pointer: str  # as the client knows it
    rules: list[Rule]
    is_argument: bool


@dataclass
class _Written:
    """What a probe has written so far."""

    vocabulary: Vocabulary
    steps: list[SampledToken] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self._text_of(self.steps)

    @property
    def is_lost(self) -> bool:
        """Whether the model has no value in mind, for even its first choice was unlikely."""
        return any(step.logprobs and exp(step.logprobs.chosen) < LOST for step in self.steps)

    def first_alternatives(self) -> Iterator["_Written"]:
        """The likeliest tokens in the place of the first."""
        first = self.steps[0]
        for token, logprob in first.logprobs.top if first.logprobs else ():
            step = SampledToken(token, first.report, TokenLogprobs(logprob, (), ()))
            yield _Written(self.vocabulary, [step])

    def probability(self, span: tuple[int, int]) -> float:
        """Of the tokens that spell these characters."""
        ends = [len(self._text_of(self.steps[:size])) for size in range(len(self.steps) + 1)]
        return exp(
            sum(
                step.logprobs.chosen
                for step, start, end in zip(self.steps, ends, ends[1:], strict=False)
                if step.logprobs and start < span[1] and end > span[0]
            )
        )

    def _text_of(self, steps: list[SampledToken]) -> str:
        texts = (self.vocabulary.tokens[step.token] or reading.CONTROL for step in steps)
        return b"".join(texts).decode(errors="replace")


class ConflictReviewer:
    def __init__(
        self, plan: ReplyPlan, facts: RequestFacts, prompt: EnginePrompt, probe: Probe
    ) -> None:
        self._plan, self._facts, self._prompt, self._probe = plan, facts, prompt, probe
        self.altered: dict[str, Alteration] = {}
        self.rewritten: dict[str, None] = {}
        self.cut: dict[str, None] = {}
        self._notes: list[str] = []
        # By pointer: the data that a second attempt must equal, or None if it may be any value.
        self._attempts: dict[str, Alteration | None] = {}

    def reported_in(self, finish: Finish) -> Finish:
        if not (self.altered or self.rewritten or self.cut):
            return finish
        fields = finish.fields or FieldReports([], [], [], None)
        ratings = fields.ratings and {
            pointer: rating._replace(overruled=rating.overruled or pointer in self.altered)
            for pointer, rating in fields.ratings.items()
        }
        cut = list(dict.fromkeys([*fields.cut, *self.cut]))
        return finish._replace(
            fields=fields._replace(cut=cut, ratings=ratings),
            altered=tuple(self.altered.values()),
            rewritten=tuple(self.rewritten),
        )

    async def review(self, conflict: Conflict, tokens: list[int], passed_on: int) -> Restart | None:
        """`tokens` reach to the conflict's end. The first `passed_on` cannot be taken back."""
        constraint, start = self._plan.constraints[conflict.document.key], conflict.document.start
        is_long = len(tokens) - start > LONG_DOCUMENT
        texts = await offload_if(is_long, lambda: constraint.texts_of(tokens[start:]))
        offsets = list(accumulate(map(len, texts), initial=0))
        document = _Document(constraint, start, b"".join(texts), offsets)
        await offload_if(sum(map(len, self._facts.texts)) > 50_000, lambda: self._facts.text)
        if conflict.kind == "value":
            return await self._review_scalar(conflict, document, tokens, passed_on)
        return await self._review_array(conflict, document, tokens)

    async def _review_scalar(
        self, conflict: Conflict, document: _Document, tokens: list[int], passed_on: int
    ) -> Restart | None:
        offset, walker = document.offset_of(conflict.place), document.constraint.walker
        value = scalar_at(document.text, offset)
        target = value and self._target(conflict, document, value)
        before = value and walker.walk(walker.start, document.text[: value.start])
        if not (value and target and before):
            return None
        written = Scalar(document.text[value.start : value.end], target.rules, walker, before)
        if target.pointer in self._attempts:
            return self._review_second_attempt(conflict, target, written)
        if conflict.first_choice is None:
            return None
        wanted = self._plan.vocabulary.tokens[conflict.first_choice].decode(errors="replace")
        content = value.start + written.json.startswith(b'"')
        first = min(document.start + bisect_right(document.offsets, content) - 1, conflict.place)
        if written.is_prose:
            verdict, meant = verdicts.judge_prose(written, wanted), ""
        else:
            is_in_string = content > value.start and document.offset_of(first) >= content
            verdict, meant = await self._judge_by_probe(written, tokens[:first], is_in_string)
        if verdict.outcome == "cut":
            self.cut[target.pointer] = None
            earliest = max(first + 1, passed_on)
            return self._end_at_word(conflict, document, tokens, earliest, wanted)
        if verdict.rule is None or (verdict.outcome == "made_up" and not target.is_argument):
            return None
        alteration = _alteration(target, verdict.rule, meant)
        if verdict.outcome != "altered" and first >= passed_on and not self._facts.accepts:
            expected = alteration._replace(meant=meant) if verdict.outcome == "misspelled" else None
            if restart := await self._rewrite(target, verdict.rule, expected, first):
                return restart
        return None if verdict.outcome == "made_up" else self._refuse(conflict, alteration)

    async def _judge_by_probe(
        self, written: Scalar, head: list[int], is_in_string: bool
    ) -> tuple[Verdict, str]:
        def opens_object(text: str) -> bool:
            return not is_in_string and text.lstrip().startswith("{")

        def is_enough(text: str) -> bool:
            return opens_object(text) or reading.read_scalar(text, is_in_string).is_complete

        probed = await self._probed(head, is_enough)
        if opens_object(probed.text):  # A small model may copy the schema. Its next choice counts.
            others = (each for each in probed.first_alternatives() if not opens_object(each.text))
            if (other := next(others, None)) is None:
                return KEPT, ""
            probed = await self._probed(head, is_enough, other.steps)
        if probed.is_lost:
            return KEPT, ""
        meant = reading.read_scalar(probed.text, is_in_string)
        probability = probed.probability(meant.span)
        return verdicts.judge_scalar(written, meant, probability, self._facts.text), meant.text

    def _review_second_attempt(
        self, conflict: Conflict, target: _Target, written: Scalar
    ) -> Restart | None:
        expected = self._attempts[target.pointer]
        if expected is None or written.is_same_data(expected.meant):
            self.rewritten[target.pointer] = None
            return None
        return self._refuse(conflict, expected._replace(meant=shorten(expected.meant)))

    async def _review_array(
        self, conflict: Conflict, document: _Document, tokens: list[int]
    ) -> Restart | None:
        head = document.text[: document.offset_of(conflict.place)]
        array = open_array(document.constraint.walker, head)
        target = array and self._target(conflict, document, array)
        keyword = "maxItems" if conflict.kind == "more_items" else "minItems"
        rule = target and first_of(target.rules, keyword)
        if not (array and target and rule):
            return None
        start = head[array.start :].decode(errors="ignore")
        probed = await self._probed(
            tokens[: conflict.place], lambda text: reading.array_end(start + text) is not None
        )
        meant = (start + probed.text)[: reading.array_end(start + probed.text)]
        values = reading.scalars_in(meant)
        written = [each for each in values if each.span[0] < len(start)]
        if conflict.kind == "fewer_items":
            verdict = verdicts.judge_fewer_items(rule, written, self._facts.text)
        else:
            known = {squeezed(each.text) for each in written}
            extra = next((each for each in values if squeezed(each.text) not in known), None)
            span = (extra.span[0] - len(start), extra.span[1] - len(start)) if extra else (0, 0)
            probability = probed.probability(span)
            verdict = verdicts.judge_more_items(rule, written, extra, probability, self._facts.text)
        if verdict is KEPT:
            return None
        if verdict.outcome == "cut":
            self.cut[target.pointer] = None
            return None
        return self._refuse(conflict, _alteration(target, rule, " ".join(meant.split())))

    def _target(self, conflict: Conflict, document: _Document, value: Value) -> _Target | None:
        steps = steps_of(value.pointer)
        if conflict.document.label != "calls":
            return _Target(value.pointer, rules_at(self._facts.parsed_schema, steps), False)
        pointer = pointer_in_call(value.pointer, conflict.document_number)
        if pointer is None:
            return None
        call = steps[:1] if steps[0].isdigit() else []
        name_pointer = "".join(f"/{step}" for step in (*call, "name"))
        name = next(each for each in outline(document.text) if each.pointer == name_pointer)
        parameters = self._facts.parameters_of(json.loads(document.text[name.start : name.end]))
        return _Target(pointer, rules_at(parameters, steps[len(call) + 1 :]), True)

    async def _probed(
        self, head: list[int], is_enough: Callable[[str], bool], start: Sequence[SampledToken] = ()
    ) -> _Written:
        written = _Written(self._plan.vocabulary, list(start))

        def add(steps: list[SampledToken]) -> bool:
            written.steps += steps
            return written.is_lost or is_enough(written.text)

        await self._probe(self._prompt, head + [step.token for step in start], add)
        return written

    async def _rewrite(
        self, target: _Target, rule: Rule, expected: Alteration | None, place: int
    ) -> Restart | None:
        name = target.pointer.rpartition("/")[2] or "value"
        note = f"The {shorten(name)} must {rule.demand}."
        if expected:
            note = f"Write {shorten(expected.meant)} in another way. {note}"
        if len(self._attempts) >= MAX_REWRITES:
            return None
        prompt = await self._facts.prompt_with_notes([*self._notes, note], place)
        if prompt is None:
            return None
        self._notes.append(note)
        self._attempts[target.pointer], self._prompt = expected, prompt
        return Restart(place, prompt, reviewed_place=place)

    def _end_at_word(
        self, conflict: Conflict, document: _Document, tokens: list[int], earliest: int, wanted: str
    ) -> Restart | None:
        """Drops the word that the limit has broken, if the string may end before it."""
        vocabulary, constraint = self._plan.vocabulary, document.constraint
        place = conflict.place
        if wanted[:1].isalnum():
            while place >= earliest and not (
                place < conflict.place and vocabulary.tokens[tokens[place]].startswith(b" ")
            ):
                place -= 1
        has_ended_there = document.text.startswith(b'"', document.offset_of(max(place, earliest)))
        if self._facts.accepts or place < earliest or has_ended_there:
            return None
        within = constraint.first_place
        for token in tokens[document.start : place]:
            within = constraint.place_after(within, token_bytes(vocabulary, token)) or within
        if constraint.walker.walk(within.position, b'"') is None:
            return None
        ending = tokens_of(vocabulary, constraint.written(within, b'"', to_the_end=False))
        return Restart(place, self._prompt, tuple(ending))

    def _refuse(self, conflict: Conflict, alteration: Alteration) -> Restart | None:
        self.altered[alteration.pointer] = alteration
        return None if self._facts.accepts else Restart(conflict.start)


def _alteration(target: _Target, rule: Rule, meant: str) -> Alteration:
    return Alteration(target.pointer, rule.keyword, rule.demand, shorten(meant))
