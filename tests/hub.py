"""Downloads a model file by file.

vLLM and `snapshot_download` first list a commit's files, and a mirror that serves the files may
still fail that call. vLLM then loads what is in the cache.
"""

from pathlib import Path

from huggingface_hub import HfApi, hf_hub_download

CONFIGS = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
TEMPLATE = "chat_template.jinja"  # Older models have the template in the tokenizer's config.


def download(model, files=(*CONFIGS, WEIGHTS), local_dir=None):
    """Gives the folder that holds the files."""
    revision = HfApi().resolve_revision(model)  # the commit that vLLM will look for
    paths = [hf_hub_download(model, name, revision=revision, local_dir=local_dir) for name in files]
    return str(Path(paths[0]).parent)
