"""Holds the grammars and token bans that the scheduler has loaded. The workers hold none."""

import pickle
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config

from processors.constraint import Constraint
from processors.extended_constraint import load_constraint
from processors.reply.token_bans import BanParams, TokenBans
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

BUILD_THREADS = 4


def load_vocabulary(model: ModelConfig) -> Vocabulary:
    """Builds a model's vocabulary, with the end tokens of its tokenizer and generation config."""
    tokenizer: Any = cached_tokenizer_from_config(model)
    configured = model.try_get_generation_config().get("eos_token_id")
    eos_ids = [tokenizer.eos_token_id]
    eos_ids += configured if isinstance(configured, list) else [configured]
    end_tokens = [token for token in dict.fromkeys(eos_ids) if token is not None]
    vocabulary = Vocabulary.from_tokenizer(tokenizer, model.get_vocab_size(), end_tokens)
    vocabulary.cached(TokenKinds)  # Builds the table now, so that no request waits for it.
    return vocabulary


class BoundGrammar(NamedTuple):
    """Asks the store to bind a loaded grammar's `x-verbatim` strings to one request's texts."""

    base_handle: str
    pickled_binding: bytes


class GrammarStore:
    """Builds grammars on threads, ahead of the requests that need them, and keeps them by handle.

    The replica gives each load a new handle, so an unload can remove only the load that it meant.
    The replica unloads nothing that a request has yet to look up. A failed lookup is therefore a
    bug of ours, and it ends only the one reply.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._builds: dict[str, Future[Constraint | TokenBans]] = {}
        self._build_threads = ThreadPoolExecutor(BUILD_THREADS, "grammar")

    def load(self, handle: str, pickled: bytes, unload: Iterable[str] = ()) -> Future[bool]:
        """Drops the handles in `unload`, and starts to build `pickled` under `handle`.

        `pickled` holds a `Grammar`, a `BoundGrammar` or `BanParams`. The call returns at once, and
        the future says whether the build has succeeded.
        """
        for old_handle in unload:
            self._builds.pop(old_handle, None)
        build = self._builds[handle] = self._build_threads.submit(self._build, pickled)
        succeeded: Future[bool] = Future()
        build.add_done_callback(lambda _: succeeded.set_result(build.exception() is None))
        return succeeded

    def lookup(self, handle: str) -> Any:
        """Returns the `Constraint` or `TokenBans` of a finished build. It raises, never waits."""
        return self._builds[handle].result(timeout=0)

    def _build(self, pickled: bytes) -> Constraint | TokenBans:
        match pickle.loads(pickled):
            case BoundGrammar(base_handle, pickled_binding):
                constraint = self.lookup(base_handle).bound_to(pickle.loads(pickled_binding))
                # The first start is slow, so it is made on this thread and not within a step.
                constraint.start(lone_brackets=False)
                return constraint
            case BanParams() as bans:
                return TokenBans(bans, self.vocabulary)
            case grammar:
                return load_constraint(grammar, self.vocabulary)
