"""Keeps a Ray and vLLM that run on one machine from contacting any other."""

import os
import sys
from pathlib import Path

# Ray Serve's fast path. It must be set before the cluster starts.
SERVE_TUNING = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "deployments.ingress.proxy.middlewares",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",  # it would move HTTP to other ports
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(256 << 20),
    "RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE": "1",  # or a crash loses up to 1,000 log lines
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",  # or each process wakes ten times a second
    "RAY_SERVE_PROXY_GC_THRESHOLD": "10000",  # as in support/gc_tuning.py
    "RAY_worker_niceness": "0",  # an engine would inherit Ray's default of 15
}


def local_environment(home: Path) -> dict[str, str]:
    """Variables to set before Ray is imported. `home` is an empty private directory.

    Unless it finds a bootstrap config in its home, Ray's head node calls cloud metadata addresses.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {name: os.environ.get(name, value) for name, value in SERVE_TUNING.items()} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": cache,
        "HF_HOME": os.environ.get("HF_HOME", f"{cache}/huggingface"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
