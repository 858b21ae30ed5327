import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("processors, processors.rows, processors.masking", {"ray", "fastapi", "vllm"}),
        ("deployments.api.routes", {"ray", "vllm"}),
        ("deployments.app", {"vllm", "torch"}),
        ("benchmarks.masks", {"ray", "vllm", "numba", "xgrammar"}),
    ],
)
def test_a_layer_imports_nothing_above_it(module, banned):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not banned & set(loaded.stdout.split())
