"""The clients that people use, with only the base URL and the model changed.

The model here is tiny. Its replies are always valid and seldom wise, so the tests ask for shape.
"""

import asyncio
import os
import subprocess
import sys
from datetime import date
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar
from uuid import UUID

import openai
import pytest
from pydantic import BaseModel, Field, WithJsonSchema

from benchmarks.servers import ROOT
from tests.live.asking import CLOSE, DUMMY, user

T = TypeVar("T")
City = Literal["Oslo", "Lima"]
# Some releases of pydantic give a Decimal this pattern. Without one, any string would be valid.
DECIMAL_TEXT = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
QUESTION = "What is the weather in Oslo?"


class Weather(BaseModel):
    city: City
    is_sunny: bool


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]
    born: date


class Page(BaseModel, Generic[T]):
    items: Annotated[list[T], Field(min_length=1)]


class Tree(BaseModel):
    children: list["Tree"]


class Everything(BaseModel):
    colours: Annotated[set[Literal["red", "green"]], Field(min_length=2)]
    price: Annotated[Decimal, WithJsonSchema({"anyOf": [{"type": "number"}, DECIMAL_TEXT]})] | None
    id: UUID
    counts: dict[str, int]
    point: tuple[int, bool]
    pets: Page[Annotated[Cat | Dog, Field(discriminator="kind")]]
    tree: Tree


@pytest.mark.parametrize("seed", range(3))
def test_sdk_parses_every_kind_of_pydantic_field(sdk, seed):
    reply = sdk.chat.completions.parse(
        model=DUMMY,
        messages=user("Hi"),
        response_format=Everything,
        seed=seed,
        max_tokens=250,
        extra_body=CLOSE,
    )
    assert reply.choices[0].message.parsed.colours == {"red", "green"}


def test_async_sdk_streams_and_parses(base_url):
    async def run():
        async with openai.AsyncOpenAI(base_url=base_url, api_key="none") as sdk:
            async with sdk.chat.completions.stream(
                model=DUMMY, messages=user("Hi"), response_format=Weather
            ) as stream:
                streamed = await stream.get_final_completion()
            return streamed, await sdk.chat.completions.parse(
                model=DUMMY, messages=user("Hi"), response_format=Weather
            )

    assert all(isinstance(reply.choices[0].message.parsed, Weather) for reply in asyncio.run(run()))


def test_sdk_tool_loop_appends_each_reply_as_it_is(sdk):
    messages, sizes = user(QUESTION), []
    request = {
        "model": DUMMY,
        "tools": [openai.pydantic_function_tool(Weather)],
        "reasoning_effort": "minimal",
        "max_tokens": 400,
        "extra_body": CLOSE,
    }
    for turn in range(3):
        if turn % 2:
            with sdk.chat.completions.stream(
                messages=messages, tool_choice="required", **request
            ) as stream:
                reply = stream.get_final_completion()
        else:
            reply = sdk.chat.completions.parse(messages=messages, tool_choice="required", **request)
            sizes.append(reply.usage.prompt_tokens)
        messages.append(message := reply.choices[0].message)
        for call in message.tool_calls:
            assert isinstance(call.function.parsed_arguments, Weather)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "sunny"})
    last = sdk.chat.completions.parse(
        messages=messages, tool_choice="none", response_format=Weather, **request
    )
    assert isinstance(last.choices[0].message.parsed, Weather)
    assert sizes[0] < sizes[1] < last.usage.prompt_tokens


def test_sdk_responses_parse_stream_and_loop(sdk):
    history, tools = user(QUESTION), [openai.pydantic_function_tool(Weather)]
    for _ in range(2):
        choice = {"type": "function", "name": "Weather"}
        reply = sdk.responses.parse(
            model=DUMMY,
            input=history,
            tools=tools,
            tool_choice=choice,
            reasoning={"effort": "minimal"},
        )
        _, call = reply.output
        assert isinstance(call.parsed_arguments, Weather)
        history += [
            *reply.output,
            {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"},
        ]
    with sdk.responses.stream(
        model=DUMMY, instructions="Be brief.", input=history, text_format=Weather
    ) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Weather)


def test_sdk_responses_raise_on_a_cut_document(sdk):
    request = {"model": DUMMY, "input": "Hi", "text_format": Everything, "max_output_tokens": 16}
    with pytest.raises(openai.BadRequestError, match="budget of 16"):
        sdk.responses.parse(**request)
    with (
        pytest.raises(openai.APIError, match="budget of 16"),
        sdk.responses.stream(**request) as stream,
    ):
        stream.get_final_response()


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA"])
def test_instructor(sdk, mode):
    import instructor

    client = instructor.from_openai(sdk, mode=instructor.Mode[mode])
    assert isinstance(
        client.chat.completions.create(
            model=DUMMY, messages=user(QUESTION), response_model=Weather
        ),
        Weather,
    )


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain(base_url, method):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=base_url, api_key="none", model=DUMMY)
    assert isinstance(
        model.with_structured_output(Weather, method=method).invoke(QUESTION), Weather
    )


@pytest.fixture
def forecast():
    def forecast(city: City) -> str:
        """The weather in a city."""
        forecast.asked.append(city)
        return "sunny"

    forecast.asked = []
    return forecast


def until_a_tool_is_used(run, forecast):
    """The dummy model tosses a coin between a call and the answer."""
    for _ in range(30):
        assert isinstance(run(), Weather)
        if forecast.asked:
            return
    pytest.fail("no run called the tool")


@pytest.mark.parametrize("api", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_pydantic_ai(base_url, forecast, api):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        model = getattr(models, api)(
            DUMMY, provider=OpenAIProvider(base_url=base_url, api_key="none")
        )
        return (await Agent(model, output_type=Weather, tools=[forecast]).run(QUESTION)).output

    until_a_tool_is_used(lambda: asyncio.run(run()), forecast)


@pytest.mark.parametrize("api", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
def test_openai_agents(base_url, forecast, api):
    import agents

    agents.set_tracing_disabled(True)

    async def run():
        async with openai.AsyncOpenAI(base_url=base_url, api_key="none") as sdk:
            agent = agents.Agent(
                name="forecaster",
                model=getattr(agents, api)(DUMMY, sdk),
                tools=[agents.function_tool(forecast)],
                output_type=Weather,
            )
            return (await agents.Runner.run(agent, QUESTION, max_turns=30)).final_output

    until_a_tool_is_used(lambda: asyncio.run(run()), forecast)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_examples_run(base_url, path):
    env = os.environ | {"OPENAI_BASE_URL": base_url}
    run = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
    assert run.returncode == 0 and run.stdout, run.stderr
