"""vLLM's real renderers, with no engine: a template's, DeepSeek's and Mistral's."""

import asyncio
import inspect
import json
import re
import shutil
import tempfile
from functools import cache
from importlib import import_module, resources
from pathlib import Path

from vllm.config import ModelConfig, VllmConfig
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers.mistral import MistralTokenizer

from benchmarks.servers import SMALL_MODEL
from deployments.config import ModelSettings
from deployments.protocol.requests import (
    Chat,
    GenerateRequest,
    PromptRequest,
    Sampling,
    ShownSchema,
)
from deployments.replica.input.input_processor import InputProcessor
from processors import Vocabulary
from tests.abridged import abridged_tokenizer

CONTEXT = 4096
MISTRAL_FILES = {
    "tekken": ("tekken_240911.json", "tekken.json"),
    "sentencepiece": ("mistral_instruct_tokenizer_241114.model.v7", "tokenizer.model.v7"),
}
_MARKERS = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[^<>\s{}]+\uff5c>|\uff5cDSML\uff5c|<(?:start|end)_of_\w+>"
    r"|</?(?:think|tool_call|tool_response|arg_key|arg_value)>"
)


@cache
def _config():
    return VllmConfig(model_config=ModelConfig(SMALL_MODEL, max_model_len=CONTEXT))


def _tokenizer_for(source):
    """A small one that has the markers in `source` as tokens of their own."""
    tokenizer = abridged_tokenizer()
    tokenizer.add_tokens(sorted(set(_MARKERS.findall(source))))
    return tokenizer


@cache
def mistral_tokenizer(kind):
    packaged, name = MISTRAL_FILES[kind]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(resources.files("mistral_common") / "data" / packaged, Path(folder, name))
        return MistralTokenizer.from_pretrained(folder)


class Writer:
    def __init__(self, mode, tokenizer, **settings):
        self.tokenizer, self.vocabulary = tokenizer, Vocabulary.from_tokenizer(tokenizer)
        self.template = settings.get("chat_template")
        self.vllm_renderer = renderer = RENDERER_REGISTRY.load_renderer(mode, _config(), tokenizer)
        self.inputs = InputProcessor(
            renderer, self.vocabulary, ModelSettings(model="m", **settings)
        )

    @classmethod
    def of_template(cls, template, **settings):
        return cls("hf", _tokenizer_for(template), chat_template=template, **settings)

    @classmethod
    def of_encoder(cls, name):
        if name in MISTRAL_FILES:
            return cls("mistral", mistral_tokenizer(name))
        source = inspect.getsource(import_module(f"vllm.tokenizers.{name}_encoding"))
        wrap = getattr(import_module(f"vllm.tokenizers.{name}"), f"get_{name}_tokenizer")
        return cls(name, wrap(_tokenizer_for(source)))

    def prompt(self, given, schema=None, shown=True, **fields):
        request = PromptRequest(
            generation_of(given, **fields), schema and ShownSchema(schema), shown
        )
        return asyncio.run(self.inputs.prompts(request))[0]

    def text(self, messages, **chat):
        return self.vocabulary.decode(self.prompt(Chat(messages, **chat)).tokens)

    def controls(self, prompt):
        return [name for token in prompt.tokens if (name := self.vocabulary.controls.get(token))]


def generation_of(given, max_tokens=None, **fields):
    prompts = given if isinstance(given, Chat) else [given]
    return GenerateRequest(
        prompts, Sampling(), 1, max_tokens, False, "messages", "max_tokens", **fields
    )


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, arguments, name="find"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def tool(description="Finds a thing", key="q"):
    properties = {key: {"type": "string", "description": description}}
    parameters = {"type": "object", "properties": properties}
    function = {"name": "find", "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
