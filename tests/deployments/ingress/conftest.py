"""The real routes over a backend that replays events, for what needs no engine."""

import pytest
from starlette.testclient import TestClient

from deployments.config import StoredResponses
from deployments.ingress.application import create_app
from deployments.ingress.stored_responses.store import ResponseStore
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Delta, Finish, ModelCard, Started, Text, Tokenized


class Replay:
    models = ("m", "org/name")

    def __init__(self):
        self.events = [Text(0, "hello"), Finish(0, "stop", 1)]
        self.tasks, self.outcomes = [], []

    async def run(self, task, transcript):
        self.tasks.append(task)
        transcript.add(Started(3, 10, False))
        for event in self.events:
            if isinstance(event, Exception):
                raise event
            transcript.add(event)
            if task.generation.stream and isinstance(event, Delta):
                yield [event]

    async def tokenize(self, task, with_names=False):
        self.tasks.append(task)
        return Tokenized([1, 2, 3], None, 4096)

    async def card(self, model):
        return ModelCard(None, 4096)

    def count(self, route, model, outcome):
        self.outcomes.append(outcome)

    async def check_ready(self):
        raise ApiError("no_replica", "A model has no running replica.")


@pytest.fixture
def backend():
    return Replay()


@pytest.fixture
def ask_store():
    store = ResponseStore(StoredResponses())
    return lambda method, *arguments: getattr(store, method)(*arguments)


@pytest.fixture
def http(backend, ask_store):
    return TestClient(create_app(backend, [], 1 << 20, ask_store=ask_store))
