"""Applies the semantic masks and `x-verbatim` to calls that are written in a notation.

`SemanticMasks` and `Copier` judge tokens of JSON. Inside a string, most tokens are the same in the
notation as in JSON, so those two can judge them directly. Any other token is a *candidate*: it is
transcribed, and stays allowed only if one of its interpretations is shown to have an ending.

Transcribing also checks that a closing tag repeats its opening tag's key, which no grammar can do.
"""

from functools import partial, reduce

import numpy as np

from processors.constraint import Constraint
from processors.document.dead_end_candidates import DeadEndCandidates, earlier_strings
from processors.document.endings import EndingSearch
from processors.document.languages import is_free
from processors.document.parse_state import ParseState
from processors.document.safety import is_safe
from processors.document.semantic_masks import MAX_STEP_CANDIDATES, MAX_STEP_FUEL
from processors.notation import token_sets
from processors.notation.control_tokens import prefix_tokens, token_bytes
from processors.notation.markers import KeyBackreference
from processors.notation.rules import (
    TOOL_NAME,
    FixedText,
    IgnoredBytes,
    RuleStep,
    SameBytes,
    StringContent,
)
from processors.notation.transcriber import Interpretation, Interpretations, Transcriber
from processors.schema.layout import MAX_DEPTH
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.verbatim.token_trie import MAX_TOKEN_BYTES


class ToolFormatMask:
    def __init__(
        self, constraint: Constraint, transcriber: Transcriber, all_steps: set[RuleStep]
    ) -> None:
        """`all_steps` has every step that occurs in the notation's rules."""
        self._parser, self._vocabulary = constraint.parser, constraint.vocabulary
        self._semantic_masks, self._copier = constraint.semantic_masks, constraint.copier
        self._transcriber, self._has_backreferences = transcriber, KeyBackreference() in all_steps
        self._candidates = DeadEndCandidates(self._parser, self._vocabulary)
        self._is_safe = partial(is_safe, self._parser)
        cached = self._vocabulary.cached
        self._tokens_with_many_quotes = cached(token_sets.with_many_quotes)
        self._tokens_that_may_end_a_string = np.zeros(self._vocabulary.mask_words, np.uint32)
        for step in all_steps:
            if not isinstance(step, StringContent) or step.terminators == TOOL_NAME.terminators:
                continue
            end_bytes = step.forbidden + b"".join(each[:1] for each in step.terminators)
            self._tokens_that_may_end_a_string |= ~cached(token_sets.containing_none, end_bytes)
            # These sets are cached now, so that they are not built while a batch waits.
            for matched in (b"", *step.terminator_prefixes):
                cached(token_sets.staying_in_content, step.terminators, step.forbidden, matched)

    def apply(self, interpretations: Interpretations, mask: Mask) -> None:
        """Removes from `mask` the tokens after which the calls might have no valid ending."""
        if all(map(self._only_risk_is_a_duplicate, interpretations)):
            mask &= self._tokens_without_duplicates(interpretations, mask)
        else:
            mask &= self._viable_tokens(interpretations, mask)

    def _only_risk_is_a_duplicate(self, interpretation: Interpretation) -> bool:
        """Whether a token can be a dead end here only by repeating an earlier key or string."""
        position, frame = interpretation.position, interpretation.position.frame
        if self._copier or not self._candidates.are_only_repeats:
            return False
        if self._has_backreferences and _is_at_a_backreference(interpretation):
            return False
        # A key with escapes may still turn out to be another spelling of a listed key.
        may_respell_a_key = position.is_respelled or position.in_escape
        return not (may_respell_a_key or frame.diverged or frame.depth >= MAX_DEPTH)

    def _tokens_without_duplicates(self, interpretations: Interpretations, mask: Mask) -> Mask:
        """The fast path: it tries only the tokens that could complete a duplicate string."""
        candidates = mask & self._tokens_with_many_quotes
        completing = [
            token for each in interpretations for token in self._may_duplicate(each.position, mask)
        ]
        bitmask.allow(candidates, completing)
        for interpretation in interpretations:
            for next_step in interpretation.next_steps:
                if isinstance(content := next_step.stack.step, StringContent):
                    in_content = self._transcriber.at_step(interpretation, next_step)
                    # A token that stays inside a free string is safe, as the string can go on.
                    if in_content and any(map(is_free, in_content.position.derivatives)):
                        candidates &= ~self._tokens_staying_in(in_content, content)
        viable = mask & ~candidates
        bitmask.allow(viable, self._with_ending(interpretations, bitmask.tokens_in(candidates)))
        return viable

    def _may_duplicate(self, position: ParseState, mask: Mask) -> list[int]:
        """Returns the tokens that might complete a copy of an earlier key or unique string.

        Such a token must be able to end a string, and must contain each byte that the current
        string still lacks of the earlier one.
        """
        tokens_by_byte = self._vocabulary.cached(token_sets.by_contained_byte)

        def tokens_for(missing_json: bytes) -> list[int] | None:
            if len(missing_json) > MAX_TOKEN_BYTES:
                return None
            if not missing_json.endswith(b'"'):
                return []
            # The notation may spell an escape differently, so then no byte is known to be needed.
            needed = b"" if b"\\" in missing_json else missing_json.strip(b'"')
            may_end_string = mask & self._tokens_that_may_end_a_string
            tokens = reduce(np.bitwise_and, (tokens_by_byte[b] for b in needed), may_end_string)
            return bitmask.tokens_in(tokens)

        if not position.in_string:
            prefix, seen = b"", earlier_strings(position.frame)
        else:
            prefix, seen = position.text + position.pending, position.earlier()
        return seen.tokens_completing(prefix, tokens_for) if seen else []

    def _viable_tokens(self, interpretations: Interpretations, mask: Mask) -> Mask:
        """The general path: it clears whole sets of tokens where it can, and tries the others."""
        cached = self._vocabulary.cached
        viable = bitmask.from_array(np.array(self._vocabulary.end_tokens), len(mask))
        candidates = np.zeros_like(mask)
        for interpretation in interpretations:
            for next_step in interpretation.next_steps:
                if (at_step := self._transcriber.at_step(interpretation, next_step)) is None:
                    continue
                stack = next_step.stack
                match step := stack.step:
                    case StringContent():
                        plain = cached(token_sets.containing_none, stack.special_bytes)
                        viable |= self._viable_in_content(at_step, step, mask, plain)
                        candidates |= ~plain
                        continue
                    case FixedText(native):
                        candidates |= self._tokens_matching(native[len(at_step.partial_match) :])
                        continue
                    case SameBytes() if self._copier:
                        # The grammar may allow a digit only as the start of a bare string, which
                        # the copier may forbid. So each such token has to be tried.
                        pass
                    case IgnoredBytes() | SameBytes() if self._grammar_suffices(at_step.position):
                        viable |= cached(token_sets.containing_only, step.allowed)
                candidates |= cached(token_sets.starting_with_any, stack.first_bytes)
        undecided = bitmask.tokens_in(mask & candidates & ~viable)
        bitmask.allow(viable, self._with_ending(interpretations, undecided))
        return viable

    def _tokens_matching(self, text: bytes) -> Mask:
        """Returns the tokens that are a prefix of `text`, and those that start with all of it."""
        vocabulary = self._vocabulary
        if len(text) == 1:
            return vocabulary.cached(token_sets.starting_with_any, text)
        tokens = [*prefix_tokens(vocabulary, text), *vocabulary.extensions(text)]
        return bitmask.from_array(np.array(tokens), vocabulary.mask_words)

    def _viable_in_content(
        self, interpretation: Interpretation, content: StringContent, mask: Mask, plain: Mask
    ) -> Mask:
        """Returns tokens that continue this string and are known to be viable without a trial.

        `plain` has the tokens that are the same in the notation and in JSON.
        """
        position, copy = interpretation.position, interpretation.verbatim_copy
        if not copy and self._candidates.content_is_harmless(position):
            nodes = [self._parser.grammar.graph.nodes[slot.node] for slot in position.frame.slots]
            # The grammar may allow bare text only as a value of another type, such as a container,
            # and that value may be subject to a semantic mask.
            may_be_other_type = any(node.containers or not node.scalars.lowerable for node in nodes)
            if not may_be_other_type or any(map(is_free, position.derivatives)):
                return self._tokens_staying_in(interpretation, content)
        viable = mask & plain
        if self._semantic_masks and viable.any():
            self._semantic_masks.apply(position, viable)
        if self._copier:
            self._copier.apply(position, copy, viable)
        return viable & plain

    def _tokens_staying_in(self, interpretation: Interpretation, content: StringContent) -> Mask:
        matched = b"" if content.is_captured else interpretation.partial_match
        return self._vocabulary.cached(
            token_sets.staying_in_content, content.terminators, content.forbidden, matched
        )

    def _grammar_suffices(self, position: ParseState) -> bool:
        """Whether the grammar alone can judge the tokens of a number or a wildcard here."""
        frame, nodes = position.frame, self._parser.grammar.graph.nodes
        if frame.histories or frame.has_coupled_slots or frame.diverged or position.in_string:
            return False
        return all(nodes[slot.node].scalars.lowerable for slot in frame.slots)

    def _with_ending(self, interpretations: Interpretations, tokens: list[int]) -> list[int]:
        """Transcribes each token, and returns those after which an ending is found.

        Tokens with a common prefix share the work on it. Partly read fixed text counts as complete.
        Once the limit on candidates is reached, the remaining tokens are dropped untried.
        """
        transcriber, viable, tried = self._transcriber, [], 0
        search = EndingSearch(self._parser, MAX_STEP_FUEL)
        after_prefix = {b"": interpretations}
        has_ending: dict[ParseState, bool] = {}
        for token in tokens:
            text, after = token_bytes(self._vocabulary, token), interpretations
            for size in range(1, len(text) + 1):
                if text[:size] not in after_prefix:
                    after_prefix[text[:size]] = transcriber.read_byte(after, text[size - 1])
                if not (after := after_prefix[text[:size]]):
                    break
            for each in filter(None, map(transcriber.after_fixed_text, after)):
                if each.position not in has_ending:
                    has_ending[each.position] = self._has_ending(each.position, search)
                if has_ending[each.position]:
                    viable.append(token)
                    break
            if after:
                tried += 1
            if tried >= MAX_STEP_CANDIDATES:
                break
        return viable

    def _has_ending(self, position: ParseState, search: EndingSearch) -> bool:
        if position.frame.depth > MAX_DEPTH:
            return False
        return not self._semantic_masks or search.path_to(position, self._is_safe) is not None


def _is_at_a_backreference(interpretation: Interpretation) -> bool:
    """Whether the next token may write a part of a closing tag's repeated key."""
    next_steps = interpretation.next_steps
    if interpretation.remaining_fixed_text:
        next_steps = next_steps + interpretation.stack.below.next_steps
    steps = (each.stack.step for each in next_steps)
    return any(isinstance(step, FixedText) and step.is_backreference for step in steps)
