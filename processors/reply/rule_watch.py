"""Watches one reply for conflicts, and holds back each value that a conflict could take back.

`processors.alteration` says what a rule and a conflict are.
"""

from processors.alteration.conflicts import ConflictKind, conflict_kind, state_rules
from processors.alteration.verdicts import MIN_PROSE_WORDS
from processors.matcher import Matcher
from processors.reply.matcher import ReplyMatcher
from processors.reply.tokens import Conflict
from processors.tokens.quotes import closing_quote

# So many tokens may be held before a conflict, and as many after it. A longer value is prose.
MAX_HELD_TOKENS = 48


class RuleWatch:
    """Finds one reply's conflicts. Its indices count the reply's tokens.

    The scheduler sends the replica no token from `held_from` on. So the replica gets a value's
    tokens together with the conflict in them, before it has streamed any of them.
    """

    def __init__(self, reply: ReplyMatcher, rewrite_index: int | None) -> None:
        """The value at `rewrite_index` is being written again, and is reported in any case."""
        self._reply, self.rewrite_index = reply, rewrite_index
        self.held_from: int | None = None
        self.conflicts: list[Conflict] = []  # These are complete, and wait for `take_conflicts`.
        self._pending: Conflict | None = None  # the conflict whose value is still in progress
        self._was_in_scalar = False
        self._word_count = 0  # of the value in progress

    def take_conflicts(self) -> tuple[Conflict, ...]:
        taken, self.conflicts = tuple(self.conflicts), []
        return taken

    def before_token(self, index: int, document: Matcher, first_choice: int | None) -> None:
        """Starts a conflict if a rule masks the first choice, or if a rewrite starts here.

        The call may be skipped if the token is the model's first choice and starts no rewrite.
        """
        if not self._pending and index == self.rewrite_index:
            self._start_conflict("value", index, None)
        elif first_choice is not None and not document.mask().allows(first_choice):
            if self._pending:
                self._pending = self._pending._replace(is_repeated=True)
            elif kind := conflict_kind(document, first_choice):
                self._start_conflict(kind, index, first_choice)

    def after_token(self, index: int, document: Matcher) -> None:
        """Moves `held_from`, and completes the pending conflict if its value has ended."""
        rules = document.state.rules or state_rules(document)  # This saves a call for most tokens.
        if self.held_from is None and not rules.is_in_ruled_scalar:
            self._was_in_scalar = False
            return
        has_ended = self._has_scalar_ended(document, rules.is_in_scalar)
        self._was_in_scalar = rules.is_in_scalar
        if self._pending and (has_ended or self._pending.kind != "value"):
            self.conflicts.append(self._pending._replace(end=index + 1))
            self._pending, self._word_count = None, 0
            self.held_from = index + 1 if rules.is_in_ruled_scalar else None
        elif self._pending:
            if index - self._pending.token_index > MAX_HELD_TOKENS:
                self._pending, self.held_from = None, index
        elif document.is_over or not rules.is_in_ruled_scalar:
            self.held_from = None
        elif self.held_from is None or has_ended:  # This token has begun a value with a rule.
            self.held_from, self._word_count = index, 0
        else:
            self._release_prose(index, document.last_json)

    def _start_conflict(self, kind: ConflictKind, index: int, first_choice: int | None) -> None:
        if self.held_from is None or kind != "value":
            self.held_from = index
        documents = self._reply.progress.documents
        self._pending = Conflict(
            kind=kind,
            first_choice=first_choice,
            start=self.held_from,
            token_index=index,
            end=index,  # `after_token` sets the true end.
            document=documents[-1],
            document_number=len(documents) - 1,
        )

    def _has_scalar_ended(self, document: Matcher, is_in_scalar: bool) -> bool:
        """Whether the latest token has ended a scalar. It may have begun the next one too."""
        text = document.last_json
        if document.is_over:
            return True
        if not is_in_scalar:  # A token with more than punctuation may have held a whole scalar.
            return self._was_in_scalar or bool(text.strip(b" \t\r\n:,["))
        if not self._was_in_scalar:
            return False
        if document.position.in_string:
            return b'"' in text and closing_quote(text) is not None
        return b"," in text

    def _release_prose(self, index: int, text: bytes) -> None:
        """Holds only the last word of prose, which a cut may drop. Prose is never written again."""
        assert self.held_from is not None
        if text.startswith(b" "):
            self._word_count += 1
            if self._word_count >= MIN_PROSE_WORDS:
                self.held_from = index
        if index - self.held_from >= MAX_HELD_TOKENS:
            self.held_from = index
