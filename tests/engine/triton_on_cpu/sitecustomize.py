"""Lets vLLM's V2 runner start on a CPU, with its kernels under Triton's interpreter."""

import os
from types import SimpleNamespace

if os.environ.get("TRITON_INTERPRET") == "1":
    import triton.backends

    triton.backends.backends["cpu"] = SimpleNamespace(
        driver=SimpleNamespace(is_active=lambda: False)
    )
