"""A scripted model behind the real masks, structures and reader."""

import json
import pickle
from collections import Counter
from functools import cache, partial
from itertools import chain
from math import log

from transformers import AutoTokenizer

from benchmarks.servers import SMALL_MODEL
from deployments.config import Markers
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.content import TextPart
from deployments.protocol.events import Transcript
from deployments.protocol.requests import Chat, Format, GrammarSpec, Sampling, Tool
from deployments.replica.families import FAMILIES
from deployments.replica.input import output_structures
from deployments.replica.output.output_processor import ParsingProcessor
from deployments.replica.output.plan import ReplyPlan
from processors import Vocabulary
from processors.extended_constraint import load_constraint
from processors.masking.token_mask import MaskPool
from processors.notation.calls import written_as
from processors.reply.matcher import smallest_budget
from processors.reply.tokens import MaskEffect, SampledToken, TokenLogprobs
from processors.tokens import bitmask
from processors.verbatim.binding import bind
from tests.driving import INTEGER, STRING, record

THINK = Markers(start="<think>", end="</think>")
TOOLS = {"stock": record(part=STRING), "add": record(a=INTEGER, b=INTEGER)}
MARKERS = """
    <|python_tag|> [TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]
    <arg_key> </arg_key> <arg_value> </arg_value>
    <|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|>
    <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜>
    <｜tool▁call▁end｜> <｜tool▁sep｜>
    ｜DSML｜ <|tool_call> <tool_call|> <|"|> <|channel> <channel|>
    <|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_end|>
    <|tool_call_argument_begin|> <|open|> <|close|> <|sep|> <|tool_call_start|>
    <minimax:tool_call> </minimax:tool_call> ]<]minimax[>[ <mm:think> </mm:think>
"""


@cache
def marked_tokenizer():
    """With the families' markers as tokens of their own, as real models have them."""
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    tokenizer.add_tokens(MARKERS.split(), special_tokens=True)
    return tokenizer


@cache
def marked_vocabulary():
    return Vocabulary.from_tokenizer(marked_tokenizer())


def plan_for(
    vocabulary,
    family="hermes",
    tools="",
    schema=None,
    thinking="off",
    budget=200,
    asked=None,
    close=False,
    parallel=True,
    confidence=False,
    texts=None,
    whitespace="spaced",
    offered=TOOLS,
    **sampling,
):
    """`schema` may be a `Format` too. With `texts`, its `x-verbatim` strings are pieces of them."""
    syntax, specs = FAMILIES[family] if isinstance(family, str) else family, {}
    if schema:
        format = schema if isinstance(schema, Format) else Format("schema", json.dumps(schema), "")
        specs["document"] = GrammarSpec(format, whitespace, False)
    if tools in ("auto", "required"):
        callable = tuple(Tool(name, json.dumps(each), "", True) for name, each in offered.items())
        specs["calls"] = GrammarSpec(callable, whitespace, False, parallel)
    constraints = {key: _constraint(spec, syntax.form, vocabulary) for key, spec in specs.items()}
    if texts:
        constraints = {key: c.bound_to(bind(c.grammar, texts)) for key, c in constraints.items()}
    chat = Chat([], [{}] if tools else [], tools or "none", parallel)
    structure = output_structures.answer_structure(
        chat, syntax, *(key if key in specs else None for key in ("document", "calls"))
    )
    if thinking != "off":
        shortest = partial(smallest_budget, constraints=constraints, vocabulary=vocabulary)
        structure = output_structures.with_thinking(
            structure, syntax.thinking or THINK, thinking, budget, asked, shortest
        )
    structure = output_structures.scored(
        structure, "logprobs" in sampling, confidence or bool(texts)
    )
    options = {
        "closes_at_budget": close,
        "has_null_fallback": bool(texts),
        "reports_confidence": confidence,
    }
    if texts:
        options["sources"] = [TextPart(index, 0, "user", text) for index, text in enumerate(texts)]
    return ReplyPlan(structure, constraints, vocabulary, Sampling(**sampling), budget, **options)


@cache
def _constraint(spec, form, vocabulary):
    grammar = pickle.loads(compile_spec("", spec).grammar)
    return load_constraint(written_as(grammar, form) if grammar.max_calls else grammar, vocabulary)


def run(plan, model, on_step=lambda sequence, choice: None):
    """Greedy decoding. `model` gives probabilities by token, from the tokens so far.

    If the masks allow none of those, it takes an end token or the first that is allowed.
    """
    vocabulary, sequence, transcript = plan.vocabulary, sequence_for(plan), Transcript(1)
    scheduler = None
    while not sequence.is_finished:
        scheduler = scheduler or scheduler_after(plan, sequence.tokens)
        if forced := scheduler.forced():
            step = SampledToken(forced[0], scheduler.advance_and_report(forced[0]), took_step=False)
        else:
            step = _sampled(scheduler, model(sequence.tokens), vocabulary)
        scheduler = None if sequence.add(step) else scheduler
        for event in sequence.take():
            transcript.add(event)
        on_step(sequence, transcript.choices[0])
    sequence.finalize()
    for event in (*sequence.take(), sequence.finish):
        transcript.add(event)
    return transcript.choices[0], sequence.tokens


def sequence_for(plan):
    return ParsingProcessor(0, plan, plan.opening())


def scheduler_after(plan, tokens):
    """The matcher that the scheduler would have."""
    matcher = plan.matcher()
    for token in tokens:
        matcher.advance(token)
    return matcher


def reported(plan, tokens, start=0):
    """The tokens from `start` on, as the scheduler would report them if each took a step."""
    matcher = scheduler_after(plan, tokens[:start])
    return [SampledToken(token, matcher.advance_and_report(token)) for token in tokens[start:]]


def _sampled(matcher, wishes, vocabulary):
    mask = matcher.mask()
    top = tuple((t, log(p)) for t, p in sorted(wishes.items(), key=lambda each: -each[1]))
    first_allowed = bitmask.first_tokens(vocabulary.cached(MaskPool).bits_of(mask), 1)
    token = next(filter(mask.allows, chain(dict(top), vocabulary.end_tokens, first_allowed)))
    masked = tuple(each for each, _ in top if not mask.allows(each))
    first_choice = top[0][0] if top else token
    return SampledToken(
        token,
        matcher.advance_and_report(token),
        TokenLogprobs(dict(top).get(token, -20), top, masked),
        MaskEffect(first_choice, first_choice in masked, sum(map(wishes.get, masked))),
    )


def play(vocabulary, wish, *arguments, **options):
    """The model writes `wish`, then ends. Where that is masked, it takes the first allowed token.

    `wish` is a list of texts. One in a tuple is spelled as plain text, even if it names a marker.
    """
    wanted = [
        t
        for part in wish
        for t in (
            vocabulary.ll_tokenizer.tokenize_str(part[0])
            if isinstance(part, tuple)
            else vocabulary.encode(part)
        )
    ]

    def model(tokens):
        rest = wanted
        for token in tokens:
            rest = rest[1:] if rest[:1] == [token] else rest
        return dict.fromkeys(rest[:1], 1)

    return run(plan_for(vocabulary, *arguments, **options), model)


def writer_of(vocabulary, *documents):
    """A model that writes the first of the documents, and hedges on the others.

    Taken off them all, it goes on as they do after its last key.
    """

    def model(tokens):
        text, wishes = vocabulary.join(tokens), Counter()
        for rank, document in enumerate(map(str.encode, documents)):
            key = text[text.rfind(b'"', 0, max(text.rfind(b'":'), 0)) :]
            known = text if document.startswith(text) else key
            if (place := document.find(known)) >= 0:
                rest = vocabulary.tokenize(document[place + len(known) :])
                wishes[[*rest, *vocabulary.end_tokens][0]] += 0.6 / 3**rank
        return wishes

    return model


def calls_of(choice):
    return [(call.name, json.loads(call.arguments)) for call in choice.calls]
