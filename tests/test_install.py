"""`make install-test`: installed away from the checkout, the library and the command work."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from benchmarks import servers
from tests.driving import BOOLEAN, is_valid, record
from tests.live.asking import REAL, ask, content_of, shaped

UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def uv(request, tmp_path):
    if not request.config.getoption("install"):
        pytest.skip("`make install-test` runs this")
    return lambda *arguments: subprocess.run([UV, *arguments], cwd=tmp_path, check=True)


@pytest.fixture(params=["wheel", "git"])
def url(request, tmp_path, uv):
    if request.param == "git":
        return f"git+{servers.ROOT.as_uri()}"
    uv("build", "--out-dir", "dist", servers.ROOT)
    return next(tmp_path.glob("dist/*.whl")).as_uri()


def test_an_installed_library_generates(tmp_path, uv, url):
    """Only our own package is installed, and it borrows this environment's others."""
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "--no-deps", f"strictserve @ {url}")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    # A folder that is added so has its own .pth files unread, and with them the checkout's.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    example = shutil.copy(servers.ROOT / "examples/without_a_server.py", tmp_path)
    output = subprocess.check_output([tmp_path / "env/bin/python", "-I", example], text=True)
    assert "Person(name='Ann', age=31, city='Oslo')" in output
    packaged = {
        path.relative_to(servers.ROOT)
        for package in ("deployments", "processors")
        for path in (servers.ROOT / package).rglob("*.*")
        if "__pycache__" not in path.parts  # It holds numba's cache as well as Python's.
    }
    assert [path for path in packaged if not (site / path).exists()] == []


def test_an_installed_copy_serves(tmp_path, uv, url):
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
