"""Loads a lowered grammar into llguidance."""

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
LIMITS = _limits(step_max_items=1_000_000)
# A client's own rules can be so ambiguous that a mask of a million items takes seconds.
FOR_OWN_RULES = _limits(step_max_items=100_000)
STACK_FOR_A_RULE = 8 << 10  # bytes: about twice what llguidance 1.7 takes
USUAL_STACK = 2 << 20  # the least that a thread gets

_stack_setting = threading.Lock()  # it is one for the whole process


def load(lark: str, tokenizer: LLTokenizer, has_own_rules: bool = False) -> LLMatcher:
    limits = FOR_OWN_RULES if has_own_rules else LIMITS
    matcher = _with_stack_for(lark, lambda: LLMatcher(tokenizer, lark, log_level=0, limits=limits))
    if matcher.is_error():
        raise _refusal(matcher.get_error())
    return matcher


class Loaded:
    """A grammar's matchers. They share one lexer, which keeps each state that any mask tries."""

    def __init__(self, lark: str, tokenizer: LLTokenizer, has_own_rules: bool = False) -> None:
        self._load = partial(load, lark, tokenizer, has_own_rules)
        self.max_items = (FOR_OWN_RULES if has_own_rules else LIMITS).step_max_items
        self._first = self._load()  # never advanced

    def start(self) -> LLMatcher:
        return self._first.deep_copy()  # which, for all its name, shares the lexer

    def start_afresh(self) -> LLMatcher:
        """With an empty lexer, for this matcher and all later ones."""
        self._first = self._load()
        return self.start()


def validate(lark: str) -> None:
    """Like `load`, with no vocabulary."""
    if error := _with_stack_for(lark, lambda: LLMatcher.validate_grammar(lark, limits=LIMITS)):
        raise _refusal(error)


def _refusal(error: str) -> SchemaError:
    if "symbols.len()" in error:  # an assertion, as it numbers them in 16 bits
        return SchemaError("schema_too_complex", "its grammar needs more than 65,000 symbols")
    return SchemaError("schema_too_complex", shorten(error.partition("\n")[0]))


def _with_stack_for(lark: str, build: Callable[[], T]) -> T:
    """llguidance recurses from each rule into the next, and an overflow kills the process."""
    needed = lark.count("\n") * STACK_FOR_A_RULE
    if needed <= USUAL_STACK:
        return build()
    with ThreadPoolExecutor(1) as thread:
        with _stack_setting:
            usual = threading.stack_size(USUAL_STACK + needed)
            try:
                result = thread.submit(build)
            finally:
                threading.stack_size(usual)
        return result.result()
