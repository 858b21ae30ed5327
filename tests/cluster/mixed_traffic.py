"""Good requests, bad ones and disconnects, each judged as it ends."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.cluster.watching import MODEL
from tests.driving import BOOLEAN, INTEGER, STRING, array, is_valid, record
from tests.live.asking import events_of, shaped, tool, user

FAULTS = [
    {"top_k": 0.5},
    {"max_tokens": 10**6},
    {"model": "?"},
    {"logit_bias": {"99999": 1}},
    shaped({"enum": []}),
]
EXPECTED = {"json_validate_failed", "overloaded", "no_replica", "replica_lost"}


def _schema(random):
    """One in five is new, so that caches fill and evict."""
    name = f"field_{random.randrange(10**9) if random.random() < 0.2 else random.randrange(8)}"
    tags = array({"enum": ["red", "green", "blue"]}, uniqueItems=True)
    return record(**{name: random.choice([STRING, INTEGER, tags]), "done": BOOLEAN})


def one_request(http, seed):
    """Returns the outcome, and fails on an invalid 200 or an error that should not be."""
    random = Random(seed)
    schema, stream, kind = (
        _schema(random),
        random.random() < 0.5,
        random.choice(["schema", "schema", "call", "object", "bad", "leave"]),
    )
    options = {"on_length": random.choice(["close", "close", "error"])}
    body = {
        "model": MODEL,
        "messages": user("A confidential prompt"),
        "max_tokens": 64,
        "stream": stream,
        "json_options": options,
    }
    if kind == "call":
        body |= {
            "tools": [tool("f", schema)],
            "tool_choice": "required",
            "parallel_tool_calls": False,
        }
    elif kind == "object":
        body, schema = body | {"response_format": {"type": "json_object"}}, {"type": "object"}
    else:
        body |= shaped(schema) | (random.choice(FAULTS) if kind == "bad" else {})
    if kind == "leave":
        with http.stream("POST", "/v1/chat/completions", json=body | {"stream": True}):
            return "left"
    reply = http.post("/v1/chat/completions", json=body)
    if kind == "bad":
        assert reply.status_code in (400, 404, 429, 503), reply.text
        return "refused"
    events = (
        events_of(reply)
        if stream and reply.is_success
        else [reply.json(), "[DONE]"][: 1 + reply.is_success]
    )
    if events[-1] != "[DONE]":
        assert events[-1]["error"]["code"] in EXPECTED, json.dumps(events[-1])
        return events[-1]["error"]["code"]
    parts = [
        choice.get("delta") or choice.get("message") or {}
        for event in events[:-1]
        for choice in event["choices"]
    ]
    texts = [
        part["tool_calls"][0]["function"]["arguments"]
        if "tool_calls" in part
        else part.get("content", "")
        for part in parts
    ]
    assert is_valid(schema, "".join(texts))
    return "valid"


def mixed_traffic(http, seeds, clients):
    with ThreadPoolExecutor(clients) as pool:
        return Counter(pool.map(lambda seed: one_request(http, seed), seeds))
