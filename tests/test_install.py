"""`make install-test`: installed away from the checkout, the command serves a valid document."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from benchmarks import servers
from tests.driving import BOOLEAN, is_valid, record
from tests.live.asking import REAL, ask, content_of, shaped

UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves(request, tmp_path, source):
    if not request.config.getoption("install"):
        pytest.skip("`make install-test` runs this")

    def uv(*arguments):
        subprocess.run([UV, *arguments], cwd=tmp_path, check=True)

    url = f"git+{servers.ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--out-dir", "dist", servers.ROOT)
        url = next(tmp_path.glob("dist/*.whl")).as_uri()
    (tmp_path / "overrides.txt").write_text("torch==2.13.0\ntorchvision==0.28.0\n")
    uv("venv", "--python", sys.executable, "env")
    uv(
        "pip",
        "install",
        "--python",
        "env",
        "--compile-bytecode",
        "--override",
        "overrides.txt",
        f"strictserve[cpu] @ {url}",
    )
    port, schema = servers.free_port(), record(ok=BOOLEAN)
    with servers.started(
        [str(tmp_path / "env/bin/strictserve"), REAL, "--port", str(port)], port
    ) as server:
        server.wait_for("/health/ready")
        with httpx.Client(base_url=server.url, timeout=120) as http:
            assert is_valid(schema, content_of(ask(http, model=REAL, **shaped(schema))))
