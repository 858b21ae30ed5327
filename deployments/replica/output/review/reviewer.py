"""Reviews each conflict in a choice: what did the model mean, and what is to be done about it?

Take `{"due": "0314-12-22"}`, where the mask removed `/` after `03`. A *probe* runs the model from
the value's start with no mask, and gets `03/14/2024`. The request holds that, so it is data. The
reply goes back to the value's start, with a note on the rule in its prompt. If the model then
writes `2024-03-14`, which is the same data, the reply goes on. If not, it ends in `value_altered`.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from deployments.protocol.events import Alteration, FieldReports, Finish
from deployments.replica.engine.engine import EnginePrompt
from deployments.replica.offload import offload_if
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.review.context import ReviewContext, ReviewedValue
from deployments.replica.output.review.probe import Prober
from processors.alteration import verdicts
from processors.alteration.data import letters_and_digits
from processors.alteration.locating import open_array, scalar_at
from processors.alteration.meant import array_end, read_scalar, scalars_in
from processors.alteration.rules import Rule, find_rule
from processors.alteration.verdicts import KEPT, Scalar, Verdict
from processors.constraint import Constraint
from processors.errors import shorten
from processors.notation.control_tokens import token_bytes, tokens_of
from processors.reply.tokens import Conflict

MAX_REWRITES = 16  # of one choice. Each rewrite feeds the prompt again
# A document or a request that is longer than these is read on a thread.
LONG_DOCUMENT_TOKENS = 512
LONG_REQUEST_CHARS = 50_000


class Restart(NamedTuple):
    """Ends the engine's run, and says how the reply goes on from its first `kept_tokens`."""

    kept_tokens: int
    prompt: EnginePrompt | None = None  # If it is None, the reply ends with an altered value.
    forced: tuple[int, ...] = ()  # the tokens that must come next
    rewrite_index: int | None = None  # the index of the token from which a value is written again


class _Document(NamedTuple):
    """A document so far, as JSON."""

    constraint: Constraint
    start: int  # the index of its first token in the reply
    text: bytes
    offsets: list[int]  # where in `text` each of its tokens starts

    def offset_of(self, index: int) -> int:
        """Returns where in `text` the reply's token at `index` starts."""
        return self.offsets[index - self.start]

    def token_index_at(self, offset: int) -> int:
        return self.start + bisect_right(self.offsets, offset) - 1


class ConflictReviewer:
    """Reviews the conflicts of one choice, and collects its findings for the `Finish` event."""

    def __init__(
        self, plan: ReplyPlan, context: ReviewContext, prompt: EnginePrompt, prober: Prober
    ) -> None:
        self._plan, self._context, self._prompt, self._prober = plan, context, prompt, prober
        # The findings, by pointer. The last two are ordered sets.
        self._altered: dict[str, Alteration] = {}
        self._rewritten: dict[str, None] = {}
        self._cut: dict[str, None] = {}
        self._notes: list[str] = []  # that have been added to the prompt
        # By pointer: the data that a second attempt must equal, or None if it may be any value.
        self._second_attempts: dict[str, Alteration | None] = {}

    def with_findings(self, finish: Finish) -> Finish:
        if not (self._altered or self._rewritten or self._cut):
            return finish
        fields = finish.fields or FieldReports([], [], [], ratings=None)
        ratings = fields.ratings and {
            pointer: rating._replace(overruled=rating.overruled or pointer in self._altered)
            for pointer, rating in fields.ratings.items()
        }
        cut = list(dict.fromkeys([*fields.cut, *self._cut]))
        return finish._replace(
            fields=fields._replace(cut=cut, ratings=ratings),
            altered=tuple(self._altered.values()),
            rewritten=tuple(self._rewritten),
        )

    async def review(self, conflict: Conflict, tokens: list[int], committed: int) -> Restart | None:
        """Returns how the reply must restart, or None if it goes on as it is.

        `tokens` reach to the conflict's end. The first `committed` of them cannot be taken back.
        """
        constraint, start = self._plan.constraints[conflict.document.key], conflict.document.start
        is_long = len(tokens) - start > LONG_DOCUMENT_TOKENS
        texts = await offload_if(is_long, lambda: constraint.texts_of(tokens[start:]))
        offsets = list(accumulate(map(len, texts), initial=0))
        document = _Document(constraint, start, b"".join(texts), offsets)
        is_long_request = sum(map(len, self._context.texts)) > LONG_REQUEST_CHARS
        await offload_if(is_long_request, lambda: self._context.request_text)  # Fills its cache.
        if conflict.kind == "value":
            return await self._review_scalar(conflict, document, tokens, committed)
        return await self._review_array(conflict, document, tokens)

    async def _review_scalar(
        self, conflict: Conflict, document: _Document, tokens: list[int], committed: int
    ) -> Restart | None:
        offset, parser = document.offset_of(conflict.token_index), document.constraint.parser
        value = scalar_at(document.text, offset)
        target = value and self._context.locate(conflict, document.text, value)
        before = value and parser.parse(parser.start, document.text[: value.start])
        if not (value and target and before):
            return None
        written = Scalar(document.text[value.start : value.end], target.rules, parser, before)
        if target.pointer in self._second_attempts:
            return self._review_second_attempt(conflict, target, written)
        if conflict.first_choice is None:
            return None
        wanted = self._plan.vocabulary.tokens[conflict.first_choice].decode(errors="replace")
        is_string = written.json.startswith(b'"')
        # Models often want quotes around a number. If that was all, a probe would only cost time.
        lost_only_quotes = wanted.strip() == '"' and not is_string and not conflict.is_repeated
        if lost_only_quotes and self._context.request_text.holds_exactly(written.text):
            return None
        content_start = value.start + 1 if is_string else value.start
        # A probe or a rewrite starts from this token.
        first = min(document.token_index_at(content_start), conflict.token_index)
        if written.is_prose:
            verdict, meant = verdicts.judge_prose(written, wanted), ""
        else:
            is_in_string = is_string and document.offset_of(first) >= content_start
            verdict, meant = await self._judge_by_probe(written, tokens[:first], is_in_string)
        if verdict.outcome == "cut":
            self._cut[target.pointer] = None
            earliest = max(first + 1, committed)
            return self._end_at_word(conflict, document, tokens, earliest, wanted)
        if verdict.rule is None or (verdict.outcome == "made_up" and not target.is_argument):
            return None
        alteration = _alteration(target, verdict.rule, meant)
        may_rewrite = first >= committed and not self._context.accepts_altered
        if may_rewrite and verdict.outcome != "altered":
            expected = alteration._replace(meant=meant) if verdict.outcome == "misspelled" else None
            if restart := await self._rewrite(target, verdict.rule, expected, first):
                return restart
        return None if verdict.outcome == "made_up" else self._record_altered(conflict, alteration)

    async def _judge_by_probe(
        self, written: Scalar, head: list[int], is_in_string: bool
    ) -> tuple[Verdict, str]:
        """Returns the verdict on a scalar, and the text that the model meant in its place."""

        def opens_object(text: str) -> bool:
            return not is_in_string and text.lstrip().startswith("{")

        def is_enough(text: str) -> bool:
            return opens_object(text) or read_scalar(text, is_in_string).is_complete

        probed = await self._prober.probe(self._prompt, head, is_enough)
        if opens_object(probed.text):  # A small model may copy the schema. Its next choice counts.
            others = (
                each for each in probed.first_token_alternatives() if not opens_object(each.text)
            )
            if (other := next(others, None)) is None:
                return KEPT, ""
            probed = await self._prober.probe(self._prompt, head, is_enough, other.sampled)
        if probed.is_guessing:
            return KEPT, ""
        meant = read_scalar(probed.text, is_in_string)
        probability = probed.probability(meant.span)
        verdict = verdicts.judge_scalar(written, meant, probability, self._context.request_text)
        return verdict, meant.text

    def _review_second_attempt(
        self, conflict: Conflict, target: ReviewedValue, written: Scalar
    ) -> Restart | None:
        expected = self._second_attempts[target.pointer]
        if expected is None or written.is_same_data(expected.meant):
            self._rewritten[target.pointer] = None
            return None
        return self._record_altered(conflict, expected._replace(meant=shorten(expected.meant)))

    async def _review_array(
        self, conflict: Conflict, document: _Document, tokens: list[int]
    ) -> Restart | None:
        head = document.text[: document.offset_of(conflict.token_index)]
        array = open_array(document.constraint.parser, head)
        target = array and self._context.locate(conflict, document.text, array)
        keyword = "maxItems" if conflict.kind == "more_items" else "minItems"
        rule = target and find_rule(target.rules, keyword)
        if not (array and target and rule):
            return None
        so_far = head[array.start :].decode(errors="ignore")
        probed = await self._prober.probe(
            self._prompt,
            tokens[: conflict.token_index],
            lambda text: array_end(so_far + text) is not None,
        )
        meant = (so_far + probed.text)[: array_end(so_far + probed.text)]
        values = scalars_in(meant)
        written = [each for each in values if each.span[0] < len(so_far)]
        if conflict.kind == "fewer_items":
            verdict = verdicts.judge_fewer_items(rule, written, self._context.request_text)
        else:
            known = {letters_and_digits(each.text) for each in written}
            extra = next(
                (each for each in values if letters_and_digits(each.text) not in known), None
            )
            span = (extra.span[0] - len(so_far), extra.span[1] - len(so_far)) if extra else (0, 0)
            probability = probed.probability(span)
            verdict = verdicts.judge_more_items(
                rule, written, extra, probability, self._context.request_text
            )
        if verdict is KEPT:
            return None
        if verdict.outcome == "cut":
            self._cut[target.pointer] = None
            return None
        return self._record_altered(conflict, _alteration(target, rule, " ".join(meant.split())))

    async def _rewrite(
        self, target: ReviewedValue, rule: Rule, expected: Alteration | None, place: int
    ) -> Restart | None:
        """Goes back to token `place`, with a note on the rule in the prompt, if it can."""
        name = target.pointer.rpartition("/")[2] or "value"
        note = f"The {shorten(name)} must {rule.demand}."
        if expected:
            note = f"Write {shorten(expected.meant)} in another way. {note}"
        if len(self._second_attempts) >= MAX_REWRITES:
            return None
        prompt = await self._context.prompt_with_notes([*self._notes, note], place)
        if prompt is None:
            return None
        self._notes.append(note)
        self._second_attempts[target.pointer], self._prompt = expected, prompt
        return Restart(place, prompt, rewrite_index=place)

    def _end_at_word(
        self, conflict: Conflict, document: _Document, tokens: list[int], earliest: int, wanted: str
    ) -> Restart | None:
        """Drops the word that a length limit has broken, if the string may end before it.

        No token before `earliest` is dropped. `wanted` is the text of the masked first choice.
        """
        vocabulary, constraint = self._plan.vocabulary, document.constraint
        end = conflict.token_index
        if wanted[:1].isalnum():  # The model was inside a word, so go back to the space before it.
            end -= 1
            while end >= earliest and not vocabulary.tokens[tokens[end]].startswith(b" "):
                end -= 1
        has_ended_there = document.text.startswith(b'"', document.offset_of(max(end, earliest)))
        if self._context.accepts_altered or end < earliest or has_ended_there:
            return None
        within = constraint.first_point
        for token in tokens[document.start : end]:
            within = constraint.point_after(within, token_bytes(vocabulary, token)) or within
        if constraint.parser.parse(within.position, b'"') is None:
            return None
        ending = tokens_of(vocabulary, constraint.to_model_text(within, b'"', to_the_end=False))
        return Restart(end, self._prompt, forced=tuple(ending))

    def _record_altered(self, conflict: Conflict, alteration: Alteration) -> Restart | None:
        """Records an altered value, and ends the reply unless the client accepts such values."""
        self._altered[alteration.pointer] = alteration
        return None if self._context.accepts_altered else Restart(conflict.start)


def _alteration(target: ReviewedValue, rule: Rule, meant: str) -> Alteration:
    return Alteration(target.pointer, rule.keyword, rule.demand, shorten(meant))
