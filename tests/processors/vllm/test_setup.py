from copy import deepcopy
from types import SimpleNamespace

import pytest
from vllm.config import KVTransferConfig
from vllm.config.speculative import SpeculativeConfig

from processors.vllm import setup
from tests.processors.vllm.simulation import base_config


@pytest.fixture
def config():
    return deepcopy(base_config())


def speculation(**more):
    return SpeculativeConfig(method="ngram", num_speculative_tokens=2, prompt_lookup_max=2, **more)


def test_the_installed_vllm_is_in_the_supported_range():
    setup.check_version()


@pytest.mark.parametrize("version", ["0.31.9", "0.99.0+cpu", "1.0.0rc1"])
def test_another_release_is_refused_by_name(version):
    with pytest.raises(ValueError, match=r"needs vLLM [<>=\d.,]+, and .* is installed"):
        setup.check_version(version)


def test_speculation_is_refused_on_the_v1_runner(config, monkeypatch):
    monkeypatch.setattr(setup, "uses_v2_runner", lambda _: False)
    config.speculative_config = speculation()
    with pytest.raises(ValueError, match="needs vLLM's V2 model runner"):
        setup.attach(config)


def test_drafts_that_are_accepted_unchecked_are_refused(config, monkeypatch):
    monkeypatch.setattr(setup, "uses_v2_runner", lambda _: True)
    config.speculative_config = speculation(
        rejection_sample_method="synthetic", synthetic_acceptance_rates=[0.5, 0.2]
    )
    with pytest.raises(ValueError, match="would accept drafts that are masked"):
        setup.attach(config)


def test_only_state_outside_the_cache_blocks_stands_in_the_way_of_jumps(config):
    config.speculative_config = speculation()
    assert setup.obstacle_to_jumps(config) is None
    config.model_config = SimpleNamespace(is_hybrid=True)
    assert "recurrent state" in setup.obstacle_to_jumps(config)
    config.speculative_config = None
    assert setup.obstacle_to_jumps(config) is None
    config.kv_transfer_config = KVTransferConfig("OffloadingConnector", kv_role="kv_both")
    assert "KV connector" in setup.obstacle_to_jumps(config)


def test_a_model_that_does_not_write_from_left_to_right_is_refused_by_name(config):
    config.model_config.runner_type = "pooling"
    with pytest.raises(ValueError, match=r"SmolLM2-135M-Instruct is a pooling model"):
        setup.attach(config)
    config.model_config.is_diffusion = True
    with pytest.raises(ValueError, match=r"SmolLM2-135M-Instruct is a diffusion model"):
        setup.attach(config)
