import sys

import pytest

from deployments.cli import main


@pytest.fixture
def strictserve(tmp_path, monkeypatch, capsys):
    """Runs the command in this process and in `tmp_path`. Returns its status and all it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STRICTSERVE_API_KEYS", raising=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["strictserve", *map(str, words)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run
