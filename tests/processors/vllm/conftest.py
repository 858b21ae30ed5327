import pickle

import numpy as np
import pytest
import torch
from vllm import SamplingParams

from processors import compile_object
from processors.batch.params import ARGUMENT, ReplyParams
from processors.reply.structure import document_structure
from tests.driving import walk
from tests.processors.vllm.simulation import store


@pytest.fixture
def tokens():
    return store().vocabulary.encode('{"a": [1, true]}')


@pytest.fixture
def constrained():
    """Makes the sampling parameters of a reply that is any object."""
    store().load("object", pickle.dumps(compile_object(store().vocabulary).grammar))
    assert store().state("object", 60) == "ready"

    def params(name="reply", output=()):
        reply = ReplyParams(name, document_structure("object"), output=tuple(output))
        return SamplingParams(extra_args={ARGUMENT: reply})

    return params


@pytest.fixture
def expect(tokens):
    vocabulary = store().vocabulary

    def check(apply, lengths):
        """Each row is masked as after so many of the tokens, or not at all for None."""
        logits = apply(torch.zeros((len(lengths), vocabulary.size)))
        for row, length in zip(logits, lengths, strict=True):
            matcher = compile_object(vocabulary).start(lone_brackets=False)
            assert walk(matcher, tokens[: length or 0])
            assert np.array_equal(row.isfinite(), matcher.allowed() | (length is None))

    return check
