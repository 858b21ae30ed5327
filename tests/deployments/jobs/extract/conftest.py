import json
from pathlib import Path

import pytest

from tests.deployments.jobs.extract.mock_api import SCHEMA, MockApi


class Command:
    """`strictserve extract` on a mock server. A list as its input is written as a table's texts."""

    def __init__(self, strictserve, url):
        self._strictserve, self.url = strictserve, url
        self.use_schema(SCHEMA)

    def use_schema(self, schema):
        Path("schema.json").write_text(json.dumps(schema))

    def __call__(self, source, *flags, to="out.jsonl"):
        if isinstance(source, list):
            Path("in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in source))
            source = "in.jsonl"
        url = ["--url", self.url] if self.url else []
        words = ["extract", source, to, "--schema", "schema.json", *url, *flags]
        status, self.said = self._strictserve(*words)
        return status

    @property
    def rows(self):
        return list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))


@pytest.fixture
def server():
    with MockApi().running() as server:
        yield server


@pytest.fixture
def extract(strictserve, server):
    return Command(strictserve, server.url)
