import json
import sys

import pytest

from deployments.cli import main
from deployments.jobs.batch import sender
from tests.deployments.jobs.batch.jobs import Scripted


class Command:
    """`strictserve batch` in this process, on one pair of files."""

    def __init__(self, folder, url, monkeypatch, capsys):
        self.source, self.target, self.url = folder / "in.jsonl", folder / "out.jsonl", url
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, lines=None, *flags):
        if lines is not None:
            self.source.write_bytes(b"\n".join(lines) + b"\n")
        url = ["--url", self.url] if self.url else []
        words = ["strictserve", "batch", self.source, self.target, *url, *flags]
        self._monkeypatch.setattr(sys, "argv", list(map(str, words)))
        with pytest.raises(SystemExit) as exit:
            main()
        self.said = self._capsys.readouterr().err
        return exit.value.code

    @property
    def lines(self):
        return [json.loads(line) for line in self.target.read_text().splitlines()]

    @property
    def outcomes(self):
        """Each line's custom_id and error code, in a fixed order."""
        pairs = [(each["custom_id"], (each["error"] or {}).get("code")) for each in self.lines]
        return sorted(pairs, key=lambda pair: (pair[0] or "", pair[1] or ""))


@pytest.fixture
def server():
    with Scripted().running() as server:
        yield server


@pytest.fixture
def batch(tmp_path, server, monkeypatch, capsys):
    monkeypatch.setattr(sender, "INITIAL_BACKOFF_S", 0.002)
    monkeypatch.setattr(sender, "MAX_BACKOFF_S", 0.02)
    monkeypatch.delenv("STRICTSERVE_API_KEYS", raising=False)
    return Command(tmp_path, server.url, monkeypatch, capsys)
