"""Facts about a running cluster for which Ray has no public API.

Upstream: `_get_global_client` in `ray/serve/context.py`, `RAY_SERVE_ENABLE_HA_PROXY` in
`ray/serve/_private/constants.py`, and `available_resources_per_node` in `ray/_private/state.py`.
"""

from ray._private.state import available_resources_per_node
from ray.serve._private.constants import RAY_SERVE_ENABLE_HA_PROXY
from ray.serve.config import HTTPOptions
from ray.serve.context import _get_global_client


def is_serve_running() -> bool:
    return _get_global_client(raise_if_no_controller_running=False) is not None


def proxy_http_options() -> HTTPOptions:
    """The host and port on which Serve's proxies listen."""
    return _get_global_client().http_config


def uses_haproxy() -> bool:
    return RAY_SERVE_ENABLE_HA_PROXY


def free_resources_by_node() -> list[dict[str, float]]:
    """The public `ray.available_resources` gives only the sum over all nodes."""
    return list(available_resources_per_node().values())
