"""A family's own notation on each real runner. The rig's model writes calls in Python."""

import json

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.requests import (
    Chat,
    Generation,
    GrammarSpec,
    ReplicaRequest,
    Sampling,
    Tool,
)
from tests.driving import STRING, array, is_valid, record
from tests.engine.asking import together

SCHEMA = record(u=array({"enum": ["a", "b"]}, uniqueItems=True, minItems=2), s=STRING)


def test_calls_are_masked_guarded_jumped_and_closed(rig):
    tools = (Tool("f", json.dumps(SCHEMA), "", True),)
    compiled = compile_spec("calls", GrammarSpec(tools, "spaced", False))
    chat = Chat([{"role": "system", "content": ""}], tool_choice="required")
    generation = Generation(chat, Sampling(seed=1), 2, 56, True, "messages", "max_tokens")
    for choice in together(
        rig, ReplicaRequest(generation, "close", False, None, "calls", (compiled,))
    ):
        (call,) = choice.calls
        assert choice.finish.reason == "stop" and is_valid(SCHEMA, call.arguments)
        assert choice.finish.forced_tokens and choice.finish.tokens <= 56
