"""Ray's private APIs are used only in `serve_internals`, and all that it uses still exist."""

import ast
import inspect
import re
import sys
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest
from ray import serve

import deployments.app  # noqa: F401  (it loads every subclass of a class of Ray's)
from benchmarks.servers import ROOT

HOME = ROOT / "deployments" / "serve_internals"
# `processors` may not import Ray at all, which the test of the layers checks.
OUTSIDE = [path for path in HOME.parent.rglob("*.py") if HOME not in path.parents]

# By class, what we patch, override or read, and the parameters with which it is called.
DEPENDENCIES = {
    "ray.serve.request_router:RequestRouter": {
        "_choose_replica_for_request": ["pending_request", "is_retry"],
        "_fulfill_next_pending_request": ["replica", "request_metadata"],
        "_get_pending_request_matching_internal_request_id": ["request_metadata"],
        "_probe_queue_lens": ["replicas", "backoff_index"],
        "_pending_requests_to_route": None,
        "_get_curr_time_s": None,
        "create_replica_wrapper": ["replica_info"],
        "on_new_queue_len_info": ["replica_id", "num_ongoing_requests"],
        "on_replica_actor_died": ["replica_id"],
        "on_request_completed": ["replica_id", "internal_request_id"],
        "on_request_routed": ["pending_request", "replica_id", "result"],
        "update_replicas": ["replicas"],
    },
    "ray.serve.request_router:LocalityMixin": {
        "_prefer_local_node_routing": None,
        "_prefer_local_az_routing": None,
    },
    "ray.serve.request_router:RunningReplica": {"max_ongoing_requests": None},
    "ray.serve.handle:DeploymentResponseGenerator": {"_fetch_future_result_async": []},
    "ray.serve._private.client:ServeControllerClient": {"http_config": None},
    "ray.serve._private.common:StreamingHTTPRequest": {
        "receive_asgi_messages": None,
        "asgi_scope": None,
    },
    "ray.serve._private.replica:Replica": {
        "_can_accept_request": ["request_metadata"],
        "get_num_ongoing_requests": [],
    },
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_in(source):
    """The names of its functions, and of the attributes that it assigns to `self`."""
    return set(re.findall(r"def (\w+)", source) + re.findall(r"self\.(\w+)(?::.*)? = ", source))


@cache
def rays_members(cls):
    """What the class has from Ray: its own members if it is Ray's, and its bases'."""
    bases = (base for base in cls.__mro__ if base.__module__.startswith("ray."))
    return set().union(*(defined_in(inspect.getsource(base)) for base in bases))


@cache
def serves_private_names():
    paths = Path(serve.__file__).parent.rglob("*.py")
    return set(filter(is_private, set().union(*(defined_in(each.read_text()) for each in paths))))


def private_uses(source):
    """Private imports from Ray, and Serve's private attributes of any object but `self`."""
    foreign = serves_private_names() - defined_in(source)
    for node in ast.walk(ast.parse(source)):
        dotted = []
        if isinstance(node, ast.Import):
            dotted = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            dotted = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value)
            if (node.attr in foreign and owner not in ("self", "cls", "super()")) or owner.split(
                "."
            )[0] in ("ray", "serve"):
                yield node.attr
        for name in dotted:
            if name.startswith("ray.") and any(map(is_private, name.split("."))):
                yield name


def inherited_private_uses(cls):
    """The private members of its bases in Ray that the class overrides or touches."""
    used = set(re.findall(r"(?:def |\.)(_\w+)", inspect.getsource(cls)))
    return set(filter(is_private, used & rays_members(cls)))


def subclasses_of_rays(paths):
    files = set(map(str, paths))
    for module in list(sys.modules.values()):
        if module and vars(module).get("__file__") in files:
            for value in vars(module).values():
                is_own = inspect.isclass(value) and value.__module__ == module.__name__
                if is_own and rays_members(value):
                    yield value


def test_no_other_module_imports_or_touches_anything_private():
    assert [(path, use) for path in OUTSIDE for use in private_uses(path.read_text())] == []


def test_no_other_subclass_overrides_or_touches_a_private_member():
    uses = {cls.__name__: inherited_private_uses(cls) for cls in subclasses_of_rays(OUTSIDE)}
    assert "ModelRouter" in uses and not any(uses.values()), uses


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.state",
        "from ray.serve._private.constants import SERVE_NAMESPACE",
        "def f():\n    from ray.serve.context import _get_global_client",
        "ray._private.worker.global_worker",
        "call._fetch_future_result_async()",
    ],
)
def test_each_kind_of_private_use_is_detected(source):
    assert list(private_uses(source))


def test_every_private_member_that_we_use_is_listed():
    paths = list(HOME.glob("*.py"))
    used = {use for path in paths for use in private_uses(path.read_text()) if "." not in use}
    used = used.union(*map(inherited_private_uses, subclasses_of_rays(paths)))
    assert {"_probe_queue_lens", "_can_accept_request"} <= used
    assert used <= set().union(*DEPENDENCIES.values())


@pytest.mark.parametrize(
    ("owner", "name"), [(owner, name) for owner, names in DEPENDENCIES.items() for name in names]
)
def test_ray_still_has(owner, name):
    cls, parameters = resolve_name(owner), DEPENDENCIES[owner][name]
    assert name in rays_members(cls)
    if parameters is not None:
        assert list(inspect.signature(getattr(cls, name)).parameters) == ["self", *parameters]
