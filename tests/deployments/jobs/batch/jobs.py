"""Rows, and a server on loopback whose answers a test writes."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

from aiohttp import web


def row(custom_id, url="/v1/chat/completions", **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": custom_id}]} | fields
    line = {"custom_id": custom_id, "method": "POST", "url": url, "body": body}
    return json.dumps(line, ensure_ascii=False).encode()


def rows(count, **fields):
    return [row(f"r{number}", **fields) for number in range(count)]


def refusal(status, code, **headers):
    error = {"error": {"code": code, "message": f"It is {code}."}}
    return web.json_response(error, status=status, headers=headers)


class Scripted:
    """`answer` takes a request's prompt, and gives a reply, or None for a good one."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/v1"
        self.bodies, self.prompts = [], []

    async def answer(self, prompt):
        return None

    async def _post(self, request):
        self.request = request
        body = await request.read()
        prompt = json.loads(body)["messages"][0]["content"]
        self.bodies.append(body)
        self.prompts.append(prompt)
        usage = {"prompt_tokens": 3, "completion_tokens": 2}
        reply = await self.answer(prompt)
        return web.json_response({"echo": prompt, "usage": usage}) if reply is None else reply

    async def _models(self, request):
        return web.json_response({"data": [{"id": "m"}]})

    @contextmanager
    def running(self):
        app, loop = web.Application(), asyncio.new_event_loop()
        app.add_routes([web.get("/v1/models", self._models), web.post("/v1/{_:.*}", self._post)])
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, self.listener, backlog=1024).start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
