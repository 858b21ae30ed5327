"""How grammars reach an engine's scheduler and its workers.

With one GPU those share a process, and so a store. Otherwise each has its own.
"""

from typing import Any

from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config

from processors.batch.grammars import GrammarStore, LoadState
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

PATIENCE = 0.005  # seconds that the step loop waits for a grammar; most load in less

_store: GrammarStore | None = None


def vocabulary_of(model: ModelConfig) -> Vocabulary:
    tokenizer: Any = cached_tokenizer_from_config(model)
    more = model.try_get_generation_config().get("eos_token_id")
    ends = [tokenizer.eos_token_id, *(more if isinstance(more, list) else [more])]
    end_tokens = [token for token in dict.fromkeys(ends) if token is not None]
    vocabulary = Vocabulary.from_tokenizer(tokenizer, model.get_vocab_size(), end_tokens)
    vocabulary.table(TokenKinds)
    return vocabulary


def store_of_this_process(model: ModelConfig) -> GrammarStore:
    global _store
    _store = _store or GrammarStore(vocabulary_of(model))
    return _store


def _load_here(key: str, pickled: bytes | None, unload: list[str], patience: float) -> LoadState:
    assert _store, "each worker has built our processor, and the engine core our scheduler"
    _store.unload(unload)
    if pickled is not None:
        _store.load(key, pickled)
    return _store.state(key, patience)


class WorkerExtension:
    """vLLM mixes this into its worker class."""

    def load_grammar(self, key: str, pickled: bytes | None, unload: list[str]) -> LoadState:
        return _load_here(key, pickled, unload, PATIENCE if pickled else 0)


def load_grammar(core: Any, key: str, pickled: bytes | None, unload: list[str]) -> LoadState:
    """A method for vLLM's `EngineCore`, which the replica calls. With no grammar, it only asks."""
    _load_here(key, pickled, unload, 0)
    states = core.collective_rpc("load_grammar", args=(key, pickled, unload))
    states.append(_load_here(key, None, [], 0))
    return "failed" if "failed" in states else "loading" if "loading" in states else "ready"
