"""The grammars and token bans that the scheduler has loaded. The workers have none."""

import pickle
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config

from processors.matcher import Constraint
from processors.notation.matcher import constraint_for
from processors.reply.token_bans import BanParams, TokenBans
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

BUILD_THREADS = 4


def vocabulary_of(model: ModelConfig) -> Vocabulary:
    tokenizer: Any = cached_tokenizer_from_config(model)
    more = model.try_get_generation_config().get("eos_token_id")
    ends = [tokenizer.eos_token_id, *(more if isinstance(more, list) else [more])]
    end_tokens = [token for token in dict.fromkeys(ends) if token is not None]
    vocabulary = Vocabulary.from_tokenizer(tokenizer, model.get_vocab_size(), end_tokens)
    vocabulary.table(TokenKinds)
    return vocabulary


class Bound(NamedTuple):
    """In place of a grammar: one that is loaded already, for the texts of one request."""

    base: str
    binding: bytes  # a pickled `Binding`


class GrammarStore:
    """Grammars are built on threads, ahead of the requests that need them.

    The replica gives each load a handle of its own, so an unload can remove only what it meant to.
    It unloads nothing that a request has yet to look up. So a miss is a bug, which ends one reply.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._builds: dict[str, Future[Constraint | TokenBans]] = {}
        self._builders = ThreadPoolExecutor(BUILD_THREADS, "grammar")

    def load(self, handle: str, pickled: bytes, unload: Iterable[str] = ()) -> Future[bool]:
        """Returns at once. The future says whether the build has succeeded."""
        for old in unload:
            self._builds.pop(old, None)
        build = self._builds[handle] = self._builders.submit(self._build, pickled)
        outcome: Future[bool] = Future()
        build.add_done_callback(lambda _: outcome.set_result(build.exception() is None))
        return outcome

    def lookup(self, handle: str) -> Any:
        return self._builds[handle].result(timeout=0)

    def _build(self, pickled: bytes) -> Constraint | TokenBans:
        match pickle.loads(pickled):
            case Bound(base, binding):
                constraint = self.lookup(base).copying(pickle.loads(binding))
                constraint.start(lone_brackets=False)  # here, and not while a batch waits
                return constraint
            case BanParams() as bans:
                return TokenBans(bans, self.vocabulary)
            case grammar:
                return constraint_for(grammar, self.vocabulary)
