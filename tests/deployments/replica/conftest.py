import asyncio

import pytest

from deployments.config import ModelSettings
from deployments.replica import model as model_module
from tests.deployments.replica.in_process import (
    TEMPLATE,
    RandomEngine,
)


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def model_with(monkeypatch, run):
    models = []

    def build(engine=RandomEngine, **settings):
        monkeypatch.setattr(model_module, "Engine", engine)
        settings = ModelSettings(model="m", chat_template=TEMPLATE, **settings)
        models.append(model_module.ServedModel(settings))
        return models[-1]

    yield build
    for each in models:
        if sandbox := vars(each._grammars).get("_sandbox"):
            run(sandbox.close())
