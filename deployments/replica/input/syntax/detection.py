"""Chooses a model's `Family` at start.

A declared family comes first if it reads the template's own calls, because it also knows what the
model writes and its template does not. Otherwise a family is derived from the template. Either is
taken only after the template's calls have passed its masks.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress

from deployments.config import Markers, ModelSettings
from deployments.replica.families import FAMILIES
from deployments.replica.family import Family
from deployments.replica.input.syntax.calls import derive_family
from deployments.replica.input.syntax.samples import Render, Samples
from deployments.replica.input.syntax.thinking import derive_thinking
from deployments.replica.input.syntax.verification import PARALLEL_CALLS, reads_own_calls
from processors.tokens.vocabulary import Vocabulary

logger = logging.getLogger("ray.serve")

_DECLARED = [family for family in FAMILIES.values() if family.has_template]


def detect_family(
    settings: ModelSettings, template: str, render: Render, vocabulary: Vocabulary
) -> Family:
    """`template` is the Jinja source, or "" if the model has an encoder in its place."""
    samples = Samples(render, vocabulary)
    thinking = derive_thinking(samples, template)
    family: Family | None
    if settings.tool_syntax != "auto":
        family = FAMILIES[settings.tool_syntax]
    elif samples.writes_calls():
        family = _family_that_reads(samples, thinking, vocabulary)
    else:
        family = _family_described_in(template)
    if family is None:
        logger.warning(
            "The way in which %s writes tool calls is unknown, so it is shown a generic one. "
            "If it was trained on one of these, set tool_syntax: %s.",
            settings.model,
            ", ".join(name for name in FAMILIES if name != "generic"),
        )
        family = FAMILIES["generic"]
    if settings.reasoning == "auto":
        return _with_thinking(family, thinking)
    return family._replace(thinking=None if settings.reasoning == "off" else settings.reasoning)


def _family_that_reads(
    samples: Samples, thinking: Markers | None, vocabulary: Vocabulary
) -> Family | None:
    """Returns the first that reads parallel calls too, or else the first that reads one call."""
    needs_parallel, reads_one = samples.writes_parallel_calls(), None
    for family in _candidates(samples, thinking):
        if reads_own_calls(family, samples, vocabulary, PARALLEL_CALLS[:1]):
            if not needs_parallel or reads_own_calls(family, samples, vocabulary, PARALLEL_CALLS):
                return family
            reads_one = reads_one or family
    return reads_one


def _candidates(samples: Samples, thinking: Markers | None) -> Iterator[Family]:
    yield from (_with_thinking(family, thinking) for family in _DECLARED)
    with suppress(ValueError):
        yield _with_thinking(derive_family(samples, thinking), thinking)


def _family_described_in(template: str) -> Family | None:
    """For a template that writes no calls. It may still tell the model how to write them."""
    described = (
        family
        for family in _DECLARED
        if family.template_markers and all(text in template for text in family.template_markers)
    )
    return next(described, None)


def _with_thinking(family: Family, derived: Markers | None) -> Family:
    """A family's own markers are kept, unless the template shows that this model has others."""
    declared = family.thinking
    agree = declared and (derived is None or derived.end in declared.end)
    return family if agree else family._replace(thinking=derived)
