"""The request router with which Serve's proxies pick an ingress replica.

Serve's default router keeps to the replicas on its own node until they are full, and ingress
replicas are never full. No option of a deployment turns that preference off.

Upstream: `PowerOfTwoChoicesRequestRouter` and `LocalityMixin.__init__`, in
`ray/serve/_private/request_router/`.
"""

from typing import Any

from ray.serve._private.request_router import PowerOfTwoChoicesRequestRouter


class IngressRouter(PowerOfTwoChoicesRequestRouter):
    def __init__(self, **arguments: Any) -> None:
        no_locality = {"prefer_local_node_routing": False, "prefer_local_az_routing": False}
        super().__init__(**arguments | no_locality)
