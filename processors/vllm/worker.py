"""What both adapters share inside an engine worker: the vocabulary and the loaded grammars."""

import pickle
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ClassVar

import torch
from vllm.config import ModelConfig, VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config

from processors.batch.masking import BatchMasker
from processors.batch.rows import Rows
from processors.matcher import Constraint
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

PATIENCE = 0.005  # seconds that the step loop waits for a grammar; most load in less


def vocabulary_of(model: ModelConfig) -> Vocabulary:
    tokenizer: Any = cached_tokenizer_from_config(model)
    more = model.try_get_generation_config().get("eos_token_id")
    ends = [tokenizer.eos_token_id, *(more if isinstance(more, list) else [more])]
    end_tokens = [token for token in dict.fromkeys(ends) if token is not None]
    vocabulary = Vocabulary.from_tokenizer(tokenizer, model.get_vocab_size(), end_tokens)
    vocabulary.table(TokenKinds)
    return vocabulary


class Core:
    """One a process. Grammars are built on threads, ahead of the requests that need them.

    The replica decides what is loaded, and unloads nothing that is in use. So every rank holds the
    same grammars, and a miss is a bug, which ends its own row.
    """

    current: ClassVar["Core"]

    def __init__(self, config: VllmConfig, device: torch.device) -> None:
        if config.speculative_config is not None:
            raise ValueError("strictserve does not support speculative decoding")
        self.vocabulary = vocabulary_of(config.model_config)
        self.masker = BatchMasker(self.vocabulary.words, device)
        self.rows = Rows(self._lookup, self.vocabulary, config.scheduler_config.max_num_seqs)
        self.loaded: dict[str, Future[Constraint]] = {}
        self._builders = ThreadPoolExecutor(4, "grammar")
        Core.current = self

    def load(self, key: str, data: bytes) -> None:
        self.loaded[key] = self._builders.submit(
            lambda: Constraint(pickle.loads(data), self.vocabulary)
        )

    def _lookup(self, key: str) -> Constraint:
        return self.loaded[key].result(timeout=0)


class GrammarLoader:
    """vLLM mixes this into its worker class, and the replica calls it by `collective_rpc`."""

    def load_grammar(self, key: str, data: bytes | None, unload: list[str]) -> bool:
        """Whether the grammar is ready. Without `data`, it only asks."""
        core = Core.current
        for old in unload:
            core.loaded.pop(old, None)
        if data is not None:
            core.load(key, data)
        return not wait([core.loaded[key]], PATIENCE if data else 0).not_done
