"""Watches one reply for conflicts, and holds back the value that a conflict could take back."""

from processors.alteration.conflicts import ConflictKind, conflict_kind, state_rules
from processors.alteration.verdicts import PROSE_WORDS
from processors.document_matcher import Matcher
from processors.reply.matcher import ReplyMatcher
from processors.reply.tokens import Conflict
from processors.tokens.quotes import closing_quote

MAX_HELD_TOKENS = 48  # before a conflict, and after it. A value that goes on further is prose


class RuleWatch:
    """Places count the reply's tokens. The replica is sent none from `held_from` on.

    So it gets a value's tokens together with the conflict in them, and has passed none on.
    """

    def __init__(self, reply: ReplyMatcher, reviewed_place: int | None) -> None:
        """The value at `reviewed_place` is being written again, and is reported in any case."""
        self._reply, self.reviewed_place = reply, reviewed_place
        self.held_from: int | None = None
        self.conflicts: list[Conflict] = []  # that are complete, until the scheduler takes them
        self._pending: Conflict | None = None  # in the value in progress
        self._was_in_scalar = False
        self._words = 0  # of the value in progress

    def take_conflicts(self) -> tuple[Conflict, ...]:
        taken, self.conflicts = tuple(self.conflicts), []
        return taken

    def before_token(self, place: int, document: Matcher, first_choice: int | None) -> None:
        """It need not be called if the token is the model's first choice, and starts no rewrite."""
        if self._pending:
            return
        if place == self.reviewed_place:
            self._begin("value", place, None)
        elif first_choice is not None and not document.mask().allows(first_choice):
            kind = conflict_kind(document, first_choice)
            if kind:
                self._begin(kind, place, first_choice)

    def after_token(self, place: int, document: Matcher) -> None:
        rules = document.state.rules or state_rules(document)
        if self.held_from is None and not rules.is_in_ruled_scalar:
            self._was_in_scalar = False
            return
        has_ended = self._has_ended(document, rules.is_in_scalar)
        self._was_in_scalar = rules.is_in_scalar
        if self._pending and (has_ended or self._pending.kind != "value"):
            self.conflicts.append(self._pending._replace(end=place + 1))
            self._pending, self._words = None, 0
            self.held_from = place + 1 if rules.is_in_ruled_scalar else None
        elif self._pending:
            if place - self._pending.place > MAX_HELD_TOKENS:
                self._pending, self.held_from = None, place
        elif document.is_over or not rules.is_in_ruled_scalar:
            self.held_from = None
        elif self.held_from is None or has_ended:
            self.held_from, self._words = place, 0
        else:
            self._release_prose(place, document.latest)

    def _begin(self, kind: ConflictKind, place: int, first_choice: int | None) -> None:
        if self.held_from is None or kind != "value":
            self.held_from = place
        documents = self._reply.progress.documents
        self._pending = Conflict(
            kind, first_choice, self.held_from, place, place, documents[-1], len(documents) - 1
        )

    def _has_ended(self, document: Matcher, is_in_scalar: bool) -> bool:
        """Whether the latest token has ended a scalar. It may have begun the next one too."""
        text = document.latest
        if document.is_over or not is_in_scalar:
            return document.is_over or self._was_in_scalar or bool(text.strip(b" \t\r\n:,["))
        if not self._was_in_scalar:
            return False
        if document.position.in_string:
            return b'"' in text and closing_quote(text) is not None
        return b"," in text

    def _release_prose(self, place: int, text: bytes) -> None:
        """Prose is never written again, so only its last word is held, which a cut may drop."""
        assert self.held_from is not None
        starts_word = text.startswith(b" ")
        self._words += starts_word
        if (
            starts_word and self._words >= PROSE_WORDS
        ) or place - self.held_from >= MAX_HELD_TOKENS:
            self.held_from = place
