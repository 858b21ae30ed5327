"""Where generation should pause, because a run of forced tokens may follow.

A pause costs no forward pass if it falls on a token that the model samples anyway, so the engine is
told to stop on the tokens that can end the value in progress. A needless pause only resumes.
"""

import re
from typing import NamedTuple

from processors.document.walker import ATOM, COLON, STRING, Level
from processors.reply.matcher import ReplyMatcher
from processors.reply.phases import DocumentRun, FreeRun
from processors.schema.graph import Graph
from processors.tokens import bitmask
from processors.tokens.vocabulary import Vocabulary

_ENUM = 1000  # a value with fewer spellings than this may have its tail forced at any token


class Pause(NamedTuple):
    on: list[int]  # stop tokens
    after: int | None = None  # tokens


NEXT_TOKEN = Pause([], 1)


def _matching(vocabulary: Vocabulary, pattern: bytes) -> list[int]:
    return bitmask.tokens_in(vocabulary.where(re.compile(pattern).search))


def next_pause(matcher: ReplyMatcher, vocabulary: Vocabulary) -> Pause:
    run = matcher.run
    if isinstance(run, FreeRun):
        return Pause(run.marker.finishers, run.tokens_before_forcing)
    if not isinstance(run, DocumentRun) or run.matcher.position is None:
        return NEXT_TOKEN
    graph = run.matcher.graph
    level, mode, text = run.matcher.position
    if level.parent is not None and _is_bare(graph, level):
        return Pause(vocabulary.table(_matching, rb"[\]}]"))
    values = [graph.nodes[node] for node, _ in level.slots]
    if mode not in (STRING, ATOM, COLON) or (mode is COLON and any(v.containers for v in values)):
        return NEXT_TOKEN
    start = "" if mode is COLON else text[:16].decode(errors="ignore")
    if all(value.scalars.after(start).volume < _ENUM for value in values):
        return NEXT_TOKEN
    return Pause(vocabulary.table(_matching, rb'"' if mode is STRING else rb"[,\]}]"))


def _is_bare(graph: Graph, level: Level) -> bool:
    """Whether the rest of this container is free scalars, with nothing to force between them."""
    for _, state, _ in level.threads:
        options = graph.options(state)
        nodes = [graph.nodes[edge.value] for edge, _ in options.open]
        if (
            options.named
            or not nodes
            or any(n.containers or n.scalars.volume < _ENUM for n in nodes)
        ):
            return False
    return True
