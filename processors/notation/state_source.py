"""Supplies the table of states for calls in a notation. A position is a set of interpretations."""

from processors.constraint import Constraint
from processors.document.endings import EndingSearch
from processors.document.json_state_source import is_in_free_string, string_content
from processors.errors import MatchError
from processors.notation import token_sets, writer
from processors.notation.control_tokens import prefix_tokens, token_bytes
from processors.notation.lowering import LEXER_WORKAROUND_BYTE
from processors.notation.markers import KeyBackreference
from processors.notation.rules import IgnoredBytes, RuleStep, StringContent
from processors.notation.tool_format_mask import ToolFormatMask
from processors.notation.transcriber import (
    Interpretation,
    Interpretations,
    Transcriber,
    split_settled,
)
from processors.tokens.bitmask import Mask, allow, forbid, has, unpack
from processors.tokens.vocabulary import Vocabulary


class NotationStateSource:
    """Implements `processors.masking.cursor.StateSource`, which describes the public methods."""

    def __init__(
        self, constraint: Constraint, transcriber: Transcriber, all_steps: set[RuleStep]
    ) -> None:
        """`all_steps` has every step that occurs in the notation's rules."""
        self._vocabulary, self._parser = constraint.vocabulary, constraint.parser
        self._transcriber, self._canonical_tokens = transcriber, constraint.canonical_masks[False]
        self._format_mask: ToolFormatMask | None = None
        if constraint.semantic_masks or constraint.copier or KeyBackreference() in all_steps:
            self._format_mask = ToolFormatMask(constraint, transcriber, all_steps)
        workaround_tokens = self._vocabulary.cached(
            token_sets.containing_any, LEXER_WORKAROUND_BYTE
        )
        self._without_workaround_byte = ~workaround_tokens
        self.narrows_forced_tokens = self._format_mask is not None

    def start(self) -> Interpretations:
        return self._transcriber.start()

    def advance(self, position: Interpretations, token: int) -> tuple[Interpretations, bytes]:
        text = token_bytes(self._vocabulary, token)
        return _take_settled_json(self._transcriber.read(position, text))

    def finish(self, position: Interpretations) -> tuple[Interpretations, bytes]:
        ended = self._transcriber.at_end(position)
        return _take_settled_json((ended,) if ended else ())

    def may_end(self, position: Interpretations) -> bool:
        return True

    def narrow(self, position: Interpretations, mask: Mask) -> None:
        mask &= self._without_workaround_byte
        self._forbid_early_closing_tags(position, mask)
        if self._format_mask:
            self._format_mask.apply(position, mask)
            # No token is left if the nesting is too deep, or the search ran out of fuel first.
            if not mask.any():
                self._allow_start_of_ending(position, mask)
        if len(position) == 1:
            self._keep_canonical_tokens(position[0], mask)

    def replaces_mask(self, position: Interpretations) -> bool:
        return False

    def determines_backend(self, position: Interpretations, token: int) -> bool:
        # Inside a wildcard, the backend counts the bytes so far and an interpretation does not.
        return all(
            self._parser.mirrors_grammar(each.position)
            and not isinstance(each.stack.step, IgnoredBytes)
            for each in position
        )

    def self_loops(self, position: Interpretations) -> bytes:
        first, step = position[0], position[0].stack.step
        if len(position) > 1 or first.partial_match or first.verbatim_copy:
            return b""
        in_content = isinstance(step, StringContent) and not step.is_captured
        if in_content and is_in_free_string(first.position):
            return self._vocabulary.cached(_plain_content_flags, first.stack.special_bytes)
        return b""

    def text_bytes(self, position: Interpretations) -> int:
        return sum(len(each.position.text) + len(each.unsettled_json) for each in position)

    def _forbid_early_closing_tags(self, interpretations: Interpretations, mask: Mask) -> None:
        """Masks the tokens that complete a bare string's closing tag before the string may end.

        The grammar allows them, for example below a `minLength`, as it takes the tag for content.
        """
        for interpretation in interpretations:
            step = interpretation.stack.step
            if isinstance(step, StringContent) and step.terminator_prefixes and not step.forbidden:
                completing = self._vocabulary.cached(
                    token_sets.completing_terminator, step.terminators, interpretation.partial_match
                )
                for token in completing:
                    if has(mask, token) and not self._may_close_with(interpretations, token, step):
                        forbid(mask, [token])

    def _may_close_with(
        self, interpretations: Interpretations, token: int, content: StringContent
    ) -> bool:
        """Whether some interpretation accepts a token that completes the content's closing tag.

        One that is then partway through the closing tag does not count. It has only taken the
        token's last bytes for the start of another tag.
        """
        after = self._transcriber.read(interpretations, self._vocabulary.tokens[token])
        return any(
            each.partial_match + each.remaining_fixed_text not in content.terminators
            for each in after
        )

    def _keep_canonical_tokens(self, interpretation: Interpretation, mask: Mask) -> None:
        for next_step in interpretation.next_steps:
            is_content = isinstance(next_step.stack.step, StringContent)
            if is_content and (in_content := self._transcriber.at_step(interpretation, next_step)):
                self._canonical_tokens.apply(in_content.position, mask)

    def _allow_start_of_ending(self, interpretations: Interpretations, mask: Mask) -> None:
        """Allows the tokens that start one valid ending, so that the mask is not left empty."""
        for interpretation in interpretations:
            after = self._transcriber.after_fixed_text(interpretation)
            if after and (ending := EndingSearch(self._parser).ending(after.position)):
                in_string = after.position.in_string
                text = interpretation.remaining_fixed_text + writer.write(
                    after.stack, after.partial_match, ending.text, in_string, to_the_end=True
                )
                allow(mask, prefix_tokens(self._vocabulary, text))
                return


def _take_settled_json(interpretations: Interpretations) -> tuple[Interpretations, bytes]:
    """Returns the new position and the JSON that has become settled. Raises MatchError.

    Each `json_size` is reset to count only unsettled JSON, so that replies of different lengths can
    reach equal positions and share a state.
    """
    if not interpretations:
        raise MatchError("the token breaks a rule on keys, items, multiples or copies")
    settled_json, remaining = split_settled(interpretations)
    position = tuple(each._replace(json_size=len(each.unsettled_json)) for each in remaining)
    return position, settled_json


def _plain_content_flags(vocabulary: Vocabulary, special_bytes: bytes) -> bytes:
    """Returns a flag for each token, which is set if the token just continues a free string."""
    plain = vocabulary.cached(string_content) & token_sets.containing_none(
        vocabulary, special_bytes
    )
    return unpack(plain, vocabulary.size).tobytes()
