"""A server on loopback that reads invoices by regex, and answers as the real one would."""

import json
import re

from aiohttp import web

from tests.deployments.jobs.batch.jobs import Scripted, refusal

COPIED = {"type": "string", "x-verbatim": True}
ITEM = {"type": "object", "properties": {"name": COPIED, "price": {"type": "number"}}}
SCHEMA = {
    "type": "object",
    "properties": {"number": COPIED, "items": {"type": "array", "items": ITEM}},
    "required": ["number", "items"],
}


def completion(document, **report):
    content = document if isinstance(document, str) else json.dumps(document)
    choice = {"message": {"content": content}, "json_report": report}
    return web.json_response({"choices": [choice]})


def read_invoice(text):
    """`Invoice N` gives the number, and `item NAME costs PRICE;` an item, even if it is cut off."""
    sources, items = {}, []

    def copy(pointer, match, group):
        start, end = match.span(group)
        sources[pointer] = {"message": 1, "part": 0, "start": start, "end": end}
        return match[group]

    number = re.search(r"Invoice (\S+)", text)
    for match in re.finditer(r"item ([^;]+?)(?: costs (\d+)| costs\s*\Z|\s*\Z)", text):
        name = copy(f"/items/{len(items)}/name", match, 1)
        items.append({"name": name, "price": match[2] and int(match[2])})
    document = {"number": number and copy("/number", number, 1), "items": items}
    fields = {pointer: {"probability": 0.9} for pointer in ["/number", *sources]}
    return completion(document, sources=sources, fields=fields)


class MockApi(Scripted):
    """`read` takes a request's text, and gives the reply."""

    def __init__(self):
        super().__init__()
        self.context_chars, self.models = 2000, ["m", "other"]
        self.read = read_invoice

    async def _models(self, request):
        return web.json_response({"data": [{"id": name} for name in self.models]})

    async def _post(self, request):
        self.bodies.append(body := await request.json())
        self.prompts.append(content := body["messages"][-1]["content"])
        if len(content) > self.context_chars:
            return refusal(400, "context_length_exceeded")
        return self.read(content)
