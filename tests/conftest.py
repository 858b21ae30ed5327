import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.common import CORPUS
from benchmarks.servers import SMALL_MODEL
from deployments.local import local_environment
from processors import Vocabulary

# Before any test imports Ray or vLLM.
_HOME = tempfile.TemporaryDirectory(prefix="strictserve-tests-")
os.environ.update(local_environment(Path(_HOME.name)))

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--corpus", type=Path, default=CORPUS, help="the folder of public test data")
    parser.addoption("--rebase", action="store_true", help="rewrite the corpus baselines")
    parser.addoption("--scaling", action="store_true", help="run the tests that add replicas")
    parser.addoption("--soak", action="store_true", help="run the soak test")
    parser.addoption("--requests", type=int, default=20_000, help="how many the soak test sends")
    parser.addoption(
        "--other-engines", action="store_true", help="run tests/engine on the rarer engines"
    )
    parser.addoption(
        "--install", action="store_true", help="install the package elsewhere, and run it"
    )


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """Or each full collection would go over all that torch, vLLM and earlier files have made."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def public_data(request):
    def find(name):
        path = request.config.getoption("corpus") / name
        return path if path.exists() else pytest.skip(f"the public data {name} is absent")

    return find


@pytest.fixture(scope="session")
def scaling(request):
    if not request.config.getoption("scaling"):
        pytest.skip("`make test-scaling` runs this")


@pytest.fixture(scope="session")
def soak(request):
    if not request.config.getoption("soak"):
        pytest.skip("`make soak` runs this")
    return request.config.getoption("requests")


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMALL_MODEL)


@pytest.fixture(scope="session")
def vocabulary(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer)
