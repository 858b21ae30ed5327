"""The Dockerfile agrees with the files around it. Nothing here builds it."""

import re

import yaml

from benchmarks.servers import ROOT
from deployments.local import SERVE_TUNING

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_it_tunes_serve_and_exposes_its_port():
    assert SERVE_TUNING.items() <= dict(re.findall(r"(\w+)=([\w.]+)", DOCKERFILE)).items()
    config = yaml.safe_load((ROOT / "serve_config.yaml").read_text())
    assert f"EXPOSE {config['http_options']['port']}" in DOCKERFILE


def test_what_it_copies_exists():
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)).split()
    assert "serve_config.yaml" in copied
    assert [name for name in copied if not (ROOT / name).exists()] == []


def test_it_has_the_compiler_of_the_pinned_cuda():
    (pins,) = set(re.findall(r"--constraint (\S+)", DOCKERFILE))
    assert pins == "constraints/gpu.txt"
    (cuda,) = re.findall(r"^cuda-toolkit==(\d+\.\d+\.\d+)", (ROOT / pins).read_text(), re.MULTILINE)
    assert f"\nFROM nvidia/cuda:{cuda}-devel-" in DOCKERFILE
