"""The proxies' request router, which picks an ingress replica."""

from typing import Any

from ray.serve._private.request_router import PowerOfTwoChoicesRequestRouter


class IngressRouter(PowerOfTwoChoicesRequestRouter):
    """Serve's default, which would keep to its own node until the replicas there were full."""

    def __init__(self, **arguments: Any) -> None:
        anywhere = {"prefer_local_node_routing": False, "prefer_local_az_routing": False}
        super().__init__(**arguments | anywhere)
