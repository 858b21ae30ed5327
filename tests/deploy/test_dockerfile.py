import re

import yaml

from benchmarks.servers import ROOT
from deployments.local import SERVE_TUNING


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_dockerfile_is_in_step():
    text = (ROOT / "Dockerfile").read_text()
    assert SERVE_TUNING.items() <= dict(re.findall(r"(\w+)=(\w+)", text)).items()
    assert f"EXPOSE {load('serve_config.yaml')['http_options']['port']}" in text
    copied = [
        name for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE) for name in line.split()
    ]
    assert "serve_config.yaml" in copied and all((ROOT / name).exists() for name in copied)
