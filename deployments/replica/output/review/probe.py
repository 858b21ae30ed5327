"""Probes the model: runs it greedily with no mask, to see what it meant to write."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from math import exp

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

from deployments.replica.engine.engine import Engine, EnginePrompt
from processors.alteration.meant import CONTROL
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.structure import PROSE
from processors.reply.tokens import SampledToken, TokenLogprobs
from processors.tokens.vocabulary import Vocabulary

MAX_PROBE_TOKENS = 40
PROBE_LOGPROBS = 5
GUESSING_PROBABILITY = 0.01  # If the model's first choice is less likely, the probe is given up.


@dataclass
class ProbeResult:
    """The tokens that a probe has written so far."""

    vocabulary: Vocabulary
    sampled: list[SampledToken]

    @property
    def text(self) -> str:
        return self._text_of(self.sampled)

    @property
    def is_guessing(self) -> bool:
        """Whether the model has no value in mind, for even its first choice was unlikely."""
        return any(
            each.logprobs and exp(each.logprobs.chosen) < GUESSING_PROBABILITY
            for each in self.sampled
        )

    def first_token_alternatives(self) -> Iterator["ProbeResult"]:
        """Yields a result of one token for each of the likeliest first tokens."""
        first = self.sampled[0]
        for token, logprob in first.logprobs.top if first.logprobs else ():
            alternative = SampledToken(token, first.report, TokenLogprobs(logprob, (), ()))
            yield ProbeResult(self.vocabulary, [alternative])

    def probability(self, span: tuple[int, int]) -> float:
        """Returns the joint probability of the tokens that overlap these characters of `text`."""
        offsets = [len(self._text_of(self.sampled[:size])) for size in range(len(self.sampled) + 1)]
        return exp(
            sum(
                each.logprobs.chosen
                for each, start, end in zip(self.sampled, offsets, offsets[1:], strict=False)
                if each.logprobs and start < span[1] and end > span[0]
            )
        )

    def _text_of(self, sampled: list[SampledToken]) -> str:
        texts = (self.vocabulary.tokens[each.token] or CONTROL for each in sampled)
        return b"".join(texts).decode(errors="replace")


class Prober:
    """Runs the probes of one choice. Each is a request to the engine, named from `run_names`."""

    def __init__(self, engine: Engine, run_names: Iterator[str]) -> None:
        self._engine, self._run_names = engine, run_names

    async def probe(
        self,
        prompt: EnginePrompt,
        reply_head: list[int],
        is_enough: Callable[[str], bool],
        start: Sequence[SampledToken] = (),
    ) -> ProbeResult:
        """Continues the prompt and the reply's first tokens, until `is_enough` accepts the text.

        The tokens in `start` are given to the model too, and count as the start of the result.
        """
        result, name = ProbeResult(self._engine.vocabulary, list(start)), next(self._run_names)
        extended = prompt.extended(reply_head + [each.token for each in start])
        async with aclosing(self._engine.generate(extended, self._params(name), name)) as outputs:
            async for output in outputs:
                result.sampled += output.reported
                if result.is_guessing or is_enough(result.text):
                    break
        return result

    def _params(self, name: str) -> SamplingParams:
        max_logprobs = self._engine.config.model_config.max_logprobs  # -1 means no limit.
        return SamplingParams(
            temperature=0,
            max_tokens=MAX_PROBE_TOKENS,
            logprobs=PROBE_LOGPROBS if max_logprobs < 0 else min(PROBE_LOGPROBS, max_logprobs),
            extra_args={EXTRA_ARGS_KEY: ReplyParams(name, PROSE, wants_reports=True)},
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )
