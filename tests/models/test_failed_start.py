import sys

from benchmarks import servers
from deployments.cli.defaults import CPU_MODEL
from tests import hub

COMMAND = [sys.executable, "-m", "deployments.cli"]


def test_a_start_that_fails_in_the_engine_ends_with_the_cause(tmp_path):
    """The folder has no weights, and only the engine's own process finds that out."""
    hub.download(CPU_MODEL, hub.CONFIGS, local_dir=tmp_path)
    port = servers.free_port()
    with servers.started([*COMMAND, str(tmp_path), "--port", str(port)], port) as server:
        assert server.process.wait(400) == 1
        output = server.log.read_text()
    assert "Cannot find any model weights" in output.splitlines()[-1] and "Traceback" not in output
