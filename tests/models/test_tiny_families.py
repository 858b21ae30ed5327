"""Real engines on random weights, for what today's large models have and no small one does."""

import asyncio
import json
import shutil
from contextlib import contextmanager
from dataclasses import replace
from importlib import resources
from io import BytesIO

import PIL.Image
import pytest
import torch
import transformers

from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Chat
from deployments.replica.self_check import start_checked
from tests.driving import BOOLEAN, STRING, is_valid, record
from tests.engine import tiny
from tests.engine.asking import SCHEMAS, request_for, together
from tests.engine.conftest import USUAL, Rig

WORD = STRING | {"pattern": "^[a-z]{4}$"}
SCHEMA = record(first=WORD, second=WORD, third=BOOLEAN)
VISION_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
VISION_TEMPLATE = """{% for message in messages %}{% for part in message.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
{%- endfor %}{% endfor %}"""


@contextmanager
def running(folder, variant):
    with asyncio.Runner() as runner, tiny.environment_of(variant):
        model = runner.run(start_checked(tiny.settings_of(folder, variant)))
        yield Rig(variant, model, None, runner.run)
        model.engine.shutdown()


def chat_request(content, **sampling):
    request = request_for(SCHEMA, "", 50, "error", temperature=0, **sampling)
    chat = Chat([{"role": "user", "content": content}])
    return request._replace(generation=replace(request.generation, prompts=chat))


def test_mistrals_own_tokenizer_from_start_to_document(tmp_path):
    packaged = resources.files("mistral_common") / "data" / "tekken_240911.json"
    shutil.copy(packaged, tmp_path / "tekken.json")
    config = transformers.MistralConfig(**tiny.ATTENTION | {"vocab_size": 131072})
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    with running(tmp_path, tiny.Variant(engine={"tokenizer_mode": "mistral"})) as rig:
        (choice,) = together(rig, chat_request("Hello [INST]"))
        assert is_valid(SCHEMA, choice.text) and choice.finish.forced_tokens


def save_qwen_vl(folder, tokenizer):
    small = tokenizer.train_new_from_iterator(list(map(json.dumps, SCHEMAS)), tiny.WIDTH - 64)
    small.add_tokens(VISION_TOKENS, special_tokens=True)
    images = transformers.Qwen2VLImageProcessor(min_pixels=56**2, max_pixels=112**2)
    videos = transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2VLProcessor(images, small, videos, VISION_TEMPLATE).save_pretrained(folder)
    names = ("vision_start", "vision_end", "image", "video")
    ids = small.convert_tokens_to_ids(VISION_TOKENS)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    config = transformers.Qwen2VLConfig(
        text_config=tiny.ATTENTION | {"rope_parameters": rope, "bos_token_id": 1},
        vision_config={"depth": 1, "embed_dim": 64, "hidden_size": 64, "num_heads": 2}
        | {"initializer_range": 0.3},
        tie_word_embeddings=False,
        **{f"{name}_token_id": token for name, token in zip(names, ids, strict=True)},
    )
    torch.manual_seed(0)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder)


def image_of(colour, size=(112, 112)):
    PIL.Image.new("RGB", size, colour).save(file := BytesIO(), "PNG")
    return Image(file.getvalue(), "the image")


@pytest.mark.parametrize("variant", ["as on a CPU", "as on a GPU"])
def test_jumps_keep_the_positions_that_qwen_gives_to_what_follows_an_image(
    variant, tokenizer, tmp_path
):
    """An image takes fewer positions than tokens there, and a jump hands the request over anew."""
    save_qwen_vl(tmp_path, tokenizer)
    engine = {"limit_mm_per_prompt": {"image": 1, "video": 0}, "max_num_batched_tokens": 32}
    with running(tmp_path, USUAL[variant]._replace(engine=engine)) as rig:
        contents = [["Look", image_of(colour), "here"] for colour in ("red", "blue")]
        jumped = together(rig, *map(chat_request, contents))
        stepwise = together(rig, *(chat_request(each, logprobs=0) for each in contents))
        assert [each.text for each in jumped] == [each.text for each in stepwise]
        assert jumped[0].text != jumped[1].text
        assert all(each.finish.forced_tokens > 10 for each in jumped)
        with pytest.raises(ApiError, match="aspect ratio") as caught:
            together(rig, chat_request([image_of("red", (1, 500))]))
        assert caught.value.param == "the image"
