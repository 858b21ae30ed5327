"""Gives a CPU the asynchronous scheduler that a GPU has, for the tests and the benchmarks."""

from vllm.config import SchedulerConfig, VllmConfig


class _AlwaysAsynchronous(SchedulerConfig):
    """Ignores writes to the setting, which vLLM's CPU platform turns off in each process."""

    async_scheduling = property(lambda self: True, lambda self, value: None)


def make_asynchronous(config: VllmConfig) -> VllmConfig:
    config.scheduler_config.__class__ = _AlwaysAsynchronous
    return config
