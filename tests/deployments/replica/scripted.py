"""A scripted model behind the real masks, scripts and reader."""

import json
import pickle
from functools import cache

import numpy as np
from transformers import AutoTokenizer

from benchmarks.servers import SMALL_MODEL
from deployments.config import Markers
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.events import Transcript
from deployments.protocol.requests import Chat, Format, GrammarSpec, Sampling, Tool
from deployments.replica import scripts
from deployments.replica.families import FAMILIES
from deployments.replica.reader import Reader
from processors import Constraint, Vocabulary
from processors.reply.matcher import ReplyMatcher, smallest_budgets
from processors.tokens import bitmask
from tests.driving import INTEGER, STRING, record

THINK = Markers(start="<think>", end="</think>")
TOOLS = {"stock": record(part=STRING), "add": record(a=INTEGER, b=INTEGER)}


@cache
def marked_tokenizer():
    """With the families' markers as tokens of their own, as real models have them."""
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    tokenizer.add_tokens(["<|python_tag|>", "[TOOL_CALLS]"], special_tokens=True)
    return tokenizer


@cache
def marked_vocabulary():
    return Vocabulary.from_tokenizer(marked_tokenizer())


def play(
    vocabulary,
    wish,
    family="hermes",
    tools="",
    schema=None,
    thinking="off",
    budget=200,
    asked=None,
    close=False,
    parallel=True,
    **sampling,
):
    """The model writes `wish`, then ends. Where that is masked, it takes the first allowed token.

    `wish` is a list of texts. One in a tuple is spelled as plain text, even if it names a marker.
    """
    syntax, specs = FAMILIES[family], {}
    if schema:
        specs["document"] = GrammarSpec(Format("schema", json.dumps(schema), ""), "spaced", False)
    if tools in ("auto", "required"):
        offered = tuple(Tool(name, json.dumps(each), "", True) for name, each in TOOLS.items())
        specs["calls"] = GrammarSpec(offered, "spaced", False, syntax.form, parallel)
    constraints = {
        key: Constraint(pickle.loads(compile_spec(key, spec).grammar), vocabulary)
        for key, spec in specs.items()
    }
    chat = Chat([], [{}] if tools else [], tools or "none", parallel)
    script = scripts.answer_script(
        chat, syntax, *(key if key in specs else None for key in ("document", "calls"))
    )
    if thinking != "off":

        def shortest(script):
            return min(smallest_budgets(script, constraints, vocabulary)[i] for i in script.first)

        script = scripts.with_thinking(script, THINK, thinking, budget, asked, shortest)
    leader, follower = (
        ReplyMatcher(script, constraints, vocabulary, budget if close else None) for _ in range(2)
    )
    reader = Reader(0, follower, vocabulary, Sampling(**sampling), budget)
    wanted = [
        t
        for part in wish
        for t in (
            vocabulary.native.tokenize_str(part[0])
            if isinstance(part, tuple)
            else vocabulary.encode(part)
        )
    ]
    mask, transcript = np.empty(vocabulary.words, np.uint32), Transcript(1)
    while not reader.reason:
        leader.fill(mask)
        token = next(
            t
            for t in [*wanted[:1], *vocabulary.end_tokens, *bitmask.tokens_in(mask)]
            if bitmask.has(mask, t)
        )
        wanted = wanted[1:] if wanted[:1] == [token] else wanted
        leader.advance(token)
        reader.read(token)
        for event in reader.take():
            transcript.add(event)
    transcript.add(reader.finish())
    return transcript.choices[0], reader.tokens


def calls_of(choice):
    return [(call.name, json.loads(call.arguments)) for call in choice.calls]
