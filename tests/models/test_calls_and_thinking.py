"""Real weights: calls on granite-4.0-350m, and thinking followed by JSON on SmolLM3-3B."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import openai
import pytest

from benchmarks import servers
from deployments.cli.defaults import CPU_MODEL
from tests.driving import INTEGER, STRING, record
from tests.live.asking import shaped, user

WEATHER = record(city=STRING, days=INTEGER)
TOOLS = [
    {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
    for name, about, schema in [
        ("get_forecast", "The weather forecast for a city.", WEATHER),
        ("track_parcel", "Where a parcel is.", record(tracking_number=STRING)),
    ]
]
EXAMPLES = sorted((servers.ROOT / "examples").glob("*.py"))
OUTPUTS = {
    "call_a_tool": r"[^<>{}]*\b4\b[^<>{}]*",
    "check_the_values": r"name: 'Ida' \(probability .*, characters 0 to 3\)\n"
    r"city: 'Oslo' \(probability .*, characters 12 to 16\)\nscore: \d+ \(overruled\)",
    "classify": r"My parcel .* delivery \(.*\nI forgot .* login \(.*",
    "extract": r"Person\(name='Ann', age=31, city='Oslo'\)",
    "stream_within_a_budget": r'\{"story": "[^{}]{40,}", "floors": \d+\}\nFloors: \d+',
    "without_a_server": r"Person\(name='Ann', age=31, city='Oslo'\)\n"
    r"Person\(name='Kofi', age=58, city='Accra'\)",
}


@contextmanager
def serving(model, engine):
    models = [servers.cpu_model("m", engine, model=model)]
    config = servers.cpu_config({"models": models}, servers.free_port())
    with servers.serve_run(config, {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def calls_in(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]


class TestGranite:
    @pytest.fixture(scope="class")
    def sdk(self):
        with serving(CPU_MODEL, servers.CPU_ENGINE) as sdk:
            yield sdk

    @staticmethod
    def ask(sdk, messages, **fields):
        fields |= {"tools": TOOLS, "temperature": 0, "max_tokens": 120}
        return sdk.chat.completions.create(model="m", messages=messages, **fields)

    @pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
    def test_each_example_prints_what_it_promises(self, sdk, path):
        env = os.environ | {"OPENAI_BASE_URL": str(sdk.base_url)}
        run = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
        assert re.fullmatch(OUTPUTS[path.stem], run.stdout.strip()), run.stdout + run.stderr

    @pytest.mark.parametrize("tool_choice", ["auto", "required"])
    def test_it_calls_the_right_tool_with_the_right_values(self, sdk, tool_choice):
        message = (
            self.ask(sdk, user("Track parcel 00417."), tool_choice=tool_choice).choices[0].message
        )
        assert calls_in(message) == [("track_parcel", {"tracking_number": "00417"})]

    def test_it_makes_parallel_calls(self, sdk):
        reply = self.ask(sdk, user("Get the 3 day forecast for Oslo, and for Lima."))
        expected = [("get_forecast", {"city": city, "days": 3}) for city in ("Oslo", "Lima")]
        assert calls_in(reply.choices[0].message) == expected

    def test_it_answers_from_a_result(self, sdk):
        messages = user("Where is parcel 00417?")
        message = self.ask(sdk, messages).choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "In Bergen."}
        answer = self.ask(sdk, [*messages, message, result]).choices[0].message
        assert "Bergen" in answer.content and not answer.tool_calls

    def test_a_named_call_streams(self, sdk):
        named = {"type": "function", "function": {"name": "get_forecast"}}
        messages = user("What is the forecast for Oslo, for 3 days?")
        chunks = self.ask(sdk, messages, tool_choice=named, stream=True)
        deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        arguments = "".join(delta.function.arguments or "" for delta in deltas)
        assert json.loads(arguments) == {"city": "Oslo", "days": 3}


class TestSmolLM3:
    @pytest.fixture(scope="class")
    def sdk(self):
        """It takes 17 GB. In bfloat16 it would take half, but most CPUs are far slower at that."""
        engine = servers.CPU_ENGINE | {"max_model_len": 1024, "max_num_batched_tokens": 64}
        engine |= {"max_num_seqs": 2}  # for vLLM warms up on a full batch
        with serving("HuggingFaceTB/SmolLM3-3B", engine) as sdk:
            yield sdk

    @staticmethod
    def ask(sdk, **extra_body):
        return sdk.chat.completions.create(
            model="m",
            messages=user("Ann has 17 pears and 42 apples. How many apples has she?"),
            temperature=0,
            max_tokens=120,
            extra_body=extra_body,
            **shaped(record(apples=INTEGER)),
        )

    def test_thinking_is_cut_at_its_budget_and_json_follows(self, sdk):
        reply = self.ask(sdk, thinking_token_budget=40)
        message = reply.choices[0].message
        assert json.loads(message.content) == {"apples": 42} and "apples" in message.reasoning
        assert 40 <= reply.usage.completion_tokens_details.reasoning_tokens <= 42

    def test_thinking_can_be_turned_off(self, sdk):
        message = self.ask(sdk, chat_template_kwargs={"enable_thinking": False}).choices[0].message
        assert json.loads(message.content) == {"apples": 42}
        assert not getattr(message, "reasoning", None)
