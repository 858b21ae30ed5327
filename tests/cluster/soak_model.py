"""A one-layer model with random weights that can carry every feature: it has an image encoder, an
adapter, and tokens for thinking and calls."""

import json

import torch
import transformers
from safetensors.torch import save_file

from tests.abridged import abridged_tokenizer
from tests.engine.tiny import ATTENTION

VISION = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
TEMPLATE = """
{%- if tools %}<|im_start|>system
{{ tools | map(attribute='function') | list | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% elif message.content %}
{%- for part in message.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
{%- endfor %}{% endif %}
{%- for call in message.tool_calls or [] %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
<think>{% if not enable_thinking %}</think>{% endif %}{% endif %}"""
# Added to these tokens' logits. Among thousands of equals, no string or reply would ever end.
TASTES = dict.fromkeys(
    ['"', '",', '"}', '":', ",", "}", "]", "<|im_end|>", "<tool_call>", "</think>", " the", "\n"],
    6.5,
)
RANK = 8


def save_model(folder):
    tokenizer = abridged_tokenizer()
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    tokenizer.add_tokens(list(VISION.values()), special_tokens=True)
    images = transformers.Qwen2VLImageProcessor(min_pixels=56**2, max_pixels=112**2)
    videos = transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2VLProcessor(images, tokenizer, videos, TEMPLATE).save_pretrained(folder)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    text = {"vocab_size": len(tokenizer), "rope_parameters": rope, "initializer_range": 0.1}
    config = transformers.Qwen2VLConfig(
        text_config=ATTENTION | text | {"bos_token_id": 1, "eos_token_id": tokenizer.eos_token_id},
        vision_config={"depth": 1, "embed_dim": 64, "hidden_size": 64, "num_heads": 2},
        tie_word_embeddings=False,
        **{f"{name}_token_id": tokenizer.vocab[token] for name, token in VISION.items()},
    )
    torch.manual_seed(0)
    model = transformers.Qwen2VLForConditionalGeneration(config)
    _give_tastes(model, {tokenizer.encode(text)[0]: taste for text, taste in TASTES.items()})
    model.save_pretrained(folder)


def _give_tastes(model, tastes):
    """The head has no bias. So one dimension is made the same for every token, and acts as one.

    It is so large that the last norm makes it the root of the width, and shrinks the others by
    as much, which the norm's weights undo.
    """
    width, large = ATTENTION["hidden_size"], 100
    text = model.model.language_model
    text.embed_tokens.weight.data.normal_()[:, 0] = large
    text.norm.weight.data[:] = large / width**0.5
    text.norm.weight.data[0] = 1 / width**0.5
    model.lm_head.weight.data[:, 0] = 0
    for token, taste in tastes.items():
        model.lm_head.weight.data[token, 0] = taste


def save_adapter(folder):
    """In PEFT's format."""
    width, layer = ATTENTION["hidden_size"], "base_model.model.model.language_model.layers.0"
    weights = {
        f"{layer}.mlp.down_proj.lora_A.weight": torch.randn(RANK, width) / 10,
        f"{layer}.mlp.down_proj.lora_B.weight": torch.randn(width, RANK) / 10,
    }
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
