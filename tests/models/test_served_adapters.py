"""An adapter through a real server: it is listed, and chosen by `model`."""

import json

import openai
import pytest
import transformers

from benchmarks import servers
from tests.driving import is_valid
from tests.engine.asking import SCHEMAS
from tests.models.test_adapters import save_adapter


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters") / "noisy"
    save_adapter(folder, transformers.AutoModelForCausalLM.from_pretrained(servers.SMALL_MODEL), 0)
    model = servers.cpu_model("base", servers.CPU_ENGINE, adapters={"noisy": str(folder)})
    config = servers.cpu_config({"models": [model]}, servers.free_port())
    with servers.serve_run(config, servers.QUICK_START) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_it_is_listed_with_its_base(sdk):
    listed = {card.id: card.model_extra.get("parent") for card in sdk.models.list()}
    assert listed == {"base": None, "noisy": "base"}


def test_model_chooses_it_and_the_schema_holds(sdk):
    format = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMAS[0]}}

    def answer(model):
        reply = sdk.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": "Give the capital of France as a."}],
            response_format=format,
            temperature=0,
            max_tokens=40,
        )
        assert reply.model == model and is_valid(SCHEMAS[0], reply.choices[0].message.content)
        return json.loads(reply.choices[0].message.content)

    assert answer("base") != answer("noisy")
