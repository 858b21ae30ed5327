"""Loads a Lark grammar into llguidance, with our limits on its size and its work."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from processors.errors import SchemaError, shorten

T = TypeVar("T")

_limits = partial(
    LLParserLimits,
    max_items_in_row=50_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=40_000_000,
    max_grammar_size=2_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
DEFAULT_LIMITS = _limits(step_max_items=1_000_000)
# A client's own grammar can be so ambiguous that a mask of a million parser items takes seconds.
CLIENT_GRAMMAR_LIMITS = _limits(step_max_items=100_000)
STACK_PER_RULE_BYTES = 8 << 10  # about twice what llguidance 1.7 needs
MIN_THREAD_STACK_BYTES = 2 << 20  # Any thread has at least this much.

_stack_size_lock = threading.Lock()  # `threading.stack_size` is global to the process.


def load(lark: str, tokenizer: LLTokenizer, has_own_rules: bool = False) -> LLMatcher:
    """Builds a matcher for the grammar. Raises SchemaError if llguidance refuses it."""
    limits = _limits_for(has_own_rules)
    matcher = _with_stack_for(lark, lambda: LLMatcher(tokenizer, lark, log_level=0, limits=limits))
    if matcher.is_error():
        raise _schema_error(matcher.get_error())
    return matcher


class LlguidanceGrammar:
    """Makes one grammar's matchers. They share a lexer, which keeps every state that any visits."""

    def __init__(self, lark: str, tokenizer: LLTokenizer, has_own_rules: bool = False) -> None:
        self._load = partial(load, lark, tokenizer, has_own_rules)
        self.max_items = _limits_for(has_own_rules).step_max_items
        self._prototype = self._load()  # It is only copied, and never consumes a token.

    def new_matcher(self) -> LLMatcher:
        return self._prototype.deep_copy()  # Despite its name, `deep_copy` shares the lexer.

    def reset_lexer(self) -> None:
        """Loads the grammar again, so that later matchers start from an empty lexer."""
        self._prototype = self._load()


def validate(lark: str) -> None:
    """Raises SchemaError if llguidance refuses the grammar. It needs no tokenizer."""
    error = _with_stack_for(lark, lambda: LLMatcher.validate_grammar(lark, limits=DEFAULT_LIMITS))
    if error:
        raise _schema_error(error)


def _limits_for(has_own_rules: bool) -> LLParserLimits:
    return CLIENT_GRAMMAR_LIMITS if has_own_rules else DEFAULT_LIMITS


def _schema_error(error: str) -> SchemaError:
    if "symbols.len()" in error:  # llguidance asserts that a symbol's number fits in 16 bits.
        return SchemaError("schema_too_complex", "its grammar needs more than 65,000 symbols")
    return SchemaError("schema_too_complex", shorten(error.partition("\n")[0]))


def _with_stack_for(lark: str, build: Callable[[], T]) -> T:
    """Calls `build`, on a thread with a larger stack if the grammar has many rules.

    llguidance recurses from each rule into the next, and a stack overflow kills the process.
    """
    return with_stack(lark.count("\n") * STACK_PER_RULE_BYTES, build)


def with_stack(needed_bytes: int, build: Callable[[], T]) -> T:
    if needed_bytes <= MIN_THREAD_STACK_BYTES:
        return build()
    with ThreadPoolExecutor(1) as thread:
        with _stack_size_lock:
            previous_size = threading.stack_size(MIN_THREAD_STACK_BYTES + needed_bytes)
            try:
                result = thread.submit(build)
            finally:
                threading.stack_size(previous_size)
        return result.result()
