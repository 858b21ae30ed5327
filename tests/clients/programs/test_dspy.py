import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import Literal

class Classify(dspy.Signature):
    review: str = dspy.InputField()
    mood: Literal["happy", "angry"] = dspy.OutputField()

print(dspy.Predict(Classify)(review="I love it, thank you!").mood)
print(dspy.settings.lm.history[-1])
"""
UNREGISTERED = """
import dspy
lm = dspy.LM("openai/local", api_base="{}", api_key="none")
print(lm.supports_response_schema)
"""


@pytest.fixture(scope="module")
def python(install, tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("dspy"), Path(sys.executable).with_name("uv")
    install(uv, "venv", "--python", sys.executable, folder)
    install(uv, "pip", "install", "--python", folder, "dspy==3.5.1")
    return folder / "bin/python"


def test_the_manuals_set_up_is_what_makes_it_send_a_schema(python, base_url, run, from_the_manual):
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # else it fetches a list of models
    assert run(python, "-c", UNREGISTERED.format(base_url), **offline).stdout == "False\n"
    done = run(python, "-c", from_the_manual("python", base_url) + PROGRAM, **offline)
    assert done.returncode == 0, done.stderr
    mood, exchange = done.stdout.split("\n", 1)
    assert mood == "happy" and "json_schema" in exchange
