"""The real ingress on loopback, with its sandbox and final check, over a scripted replica."""

import asyncio
import json
import threading
from contextlib import contextmanager
from socket import create_server

import uvicorn
from starlette.responses import Response

from deployments.protocol.events import Finish, Started, Text

MODELS = ("first", "org/second")


class Replica:
    """Stands for a Serve handle. It answers each request with `script`, one event at a time.

    A `threading.Event` in the script pauses the reply until it is set.
    """

    def __init__(self):
        self.requests, self.script = [], []

    def will_write(self, value, **finish):
        self.script = [Text(0, json.dumps(value)), Finish(0, "stop", 9, **finish)]

    def will_pause_between(self, start, end):
        """Returns the event that resumes the reply."""
        resume = threading.Event()
        self.script = [Text(0, start), resume, Text(0, end), Finish(0, "stop", 9)]
        return resume

    def reset(self):
        for step in self.script:
            if isinstance(step, threading.Event):
                step.set()
        self.requests, self.script = [], []

    def options(self, **_):
        return self

    def remote(self, request):
        self.requests.append(request)
        return Call([Started(10, request.generation.max_tokens, True), *self.script])


class Call:
    def __init__(self, script):
        self._script = iter(script)

    async def _fetch_future_result_async(self):
        pass

    async def __anext__(self):
        for step in self._script:
            if not isinstance(step, threading.Event):
                return [step]
            await asyncio.to_thread(step.wait, 120)
        raise StopAsyncIteration

    def cancel(self):
        pass


@contextmanager
def serving(portal, app, prefix=""):
    """Serves `app` on the portal's loop, as Serve does under a `route_prefix`. Yields its URL."""

    async def prefixed(scope, receive, send):
        if scope["type"] == "http" and not scope["path"].startswith(prefix):
            await Response(status_code=404)(scope, receive, send)
        else:
            await app(scope | {"root_path": prefix}, receive, send)

    server = uvicorn.Server(uvicorn.Config(prefixed, log_config=None, ws="none"))
    with create_server(("127.0.0.1", 0)) as listener:
        running = portal.start_task_soon(server.serve, [listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        finally:
            server.should_exit = True
            running.result()
