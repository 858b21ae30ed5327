"""Serve's real routers, queues and retries, in front of replicas that only keep accounts."""

import asyncio
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock, patch

from ray.exceptions import ActorDiedError
from ray.serve._private import router as serve_router
from ray.serve._private.common import DeploymentHandleSource, DeploymentID, RequestMetadata
from ray.serve.request_router import ReplicaID

from deployments.protocol.requests import Chat, GenerateRequest, ReplicaRequest, Sampling
from deployments.routing.router import ModelRouter
from deployments.serve_internals.reserved_slots import may_use_reserved_slot

DEPLOYMENT = DeploymentID("model")


def request(*texts, system=None, schema=None, n=1, salt=None, prompt=None, **fields):
    """A chat whose `texts` take turns, or a raw `prompt`."""
    messages = [{"role": "system", "content": system}] if system else []
    for turn, text in enumerate(texts or ["Hello."]):
        messages.append({"role": "assistant" if turn % 2 else "user", "content": text})
    prompts = Chat(messages) if prompt is None else [prompt]
    generation = GenerateRequest(prompts, Sampling(), n, None, False, "", "", cache_salt=salt)
    return ReplicaRequest(generation, "error", "auto", schema, None, **fields)


class Call:
    """What Serve calls a ReplicaResult."""

    def __init__(self, replica, arguments, metadata):
        self._may_use_reserve = may_use_reserved_slot(metadata)
        self.replica, self.arguments, self._callbacks = replica, arguments, []

    async def get_rejection_response(self):
        await asyncio.sleep(0)
        replica = self.replica
        if replica.is_dead:
            self.finish(ActorDiedError())
            raise ActorDiedError()
        room = replica.max_ongoing_requests + replica.reserve * self._may_use_reserve
        accepted = not replica.is_leaving and len(replica.calls) < room
        if accepted:
            replica.calls.append(self)
        return SimpleNamespace(accepted=accepted, num_ongoing_requests=len(replica.calls))

    def add_done_callback(self, callback):
        self._callbacks.append(callback)

    def finish(self, result=None):
        if self in self.replica.calls:
            self.replica.calls.remove(self)
        while self._callbacks:
            self._callbacks.pop(0)(result)

    cancel = finish


class Replica:
    """What Serve calls a RunningReplica."""

    is_cross_language = is_dead = is_leaving = False
    actor_id = availability_zone = None
    multiplexed_model_ids = frozenset()
    reserve = 0  # places that a router does not see

    def __init__(self, name, room, node="node"):
        self.replica_id, self.node_id = ReplicaID(name, DEPLOYMENT), node
        self.max_ongoing_requests, self.routing_stats = room, {}
        self.calls, self.probes = [], 0

    @property
    def sequences(self):
        return sum(call.arguments[0].generation.choices for call in self.calls)

    async def get_queue_len(self, deadline_s):
        self.probes += 1
        if self.is_dead:
            raise ActorDiedError()
        return len(self.calls)

    def try_send_request(self, pending, with_rejection):
        return Call(self, pending.args, pending.metadata)


class Fleet:
    """Requests take turns among the routers. Time stands still until a test moves `now`."""

    def __init__(self, replicas=4, routers=3, room=128, kind=ModelRouter, **options):
        self.now, self._numbers, self._room = 0.0, count(), room
        self.replicas = []
        self._handles = [self._handle(kind, options) for _ in range(routers)]
        self.routers = [handle.request_router for handle in self._handles]
        self.add(replicas)

    def _handle(self, kind, options):
        source = DeploymentHandleSource.REPLICA
        router = kind(
            deployment_id=DEPLOYMENT,
            handle_source=source,
            use_replica_queue_len_cache=True,
            get_curr_time_s=lambda: self.now,
            self_node_id="node",
            prefer_local_node_routing=True,
            initial_backoff_s=0.001,
            max_backoff_s=0.001,
        )
        router.initialize_state(**options)
        unconnected = {"LongPollClient": Mock(), "SharedRouterLongPollClient": Mock()}
        with patch.multiple(serve_router, **unconnected):
            return serve_router.AsyncioRouter(
                *(Mock(), DEPLOYMENT, "handle", "actor", source, asyncio.get_running_loop()),
                enable_strict_max_ongoing_requests=True,
                node_id="node",
                availability_zone=None,
                prefer_local_node_routing=True,
                request_router=router,
                _request_router_initialized_event=asyncio.Event(),
            )

    def add(self, replicas=1, node="node"):
        names = (f"replica-{next(self._numbers)}" for _ in range(replicas))
        self.replicas += [Replica(name, self._room, node) for name in names]
        self.broadcast()

    def broadcast(self):
        for router in self.routers:
            router.update_replicas(list(self.replicas))

    async def send(self, *arguments, via=None, request_id=None):
        number = next(self._numbers)
        handle = self._handles[number % len(self._handles) if via is None else via]
        metadata = RequestMetadata(str(number), request_id or str(number))
        return await handle.assign_request(metadata, *arguments)

    async def ask(self, *arguments, **options):
        """The replica that answered."""
        call = await self.send(*arguments, **options)
        call.finish()
        await settle()
        return call.replica


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)
