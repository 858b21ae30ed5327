import subprocess
import sys

import processors
import strictserve
from benchmarks.servers import ROOT


def test_it_has_the_public_names():
    assert set(strictserve.__all__) == {*processors.__all__, "logits_processor"}
    assert all(getattr(strictserve, n) is getattr(processors, n) for n in processors.__all__)


def test_importing_it_starts_nothing_and_loads_nothing_heavy():
    code = (
        "import os, psutil, sys, threading; before = dict(os.environ); import strictserve;"
        "assert threading.active_count() == 1 and not psutil.Process().children();"
        "assert os.environ == before; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"ray", "vllm", "torch", "transformers", "fastapi", "deployments"} & set(loaded)
