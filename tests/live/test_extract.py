"""`strictserve extract` and `strictserve score` against the real server."""

import json
import subprocess
import sys

from tests.live.asking import DUMMY

COMMAND = [sys.executable, "-m", "deployments.cli"]


def test_values_come_from_the_text_and_their_places_hold_in_a_long_one(base_url, tmp_path):
    """The dummy model writes anything that the masks allow, the instructions' code too."""
    code = {"type": "string", "pattern": "^[A-Z]-[0-9]$", "x-verbatim": True}
    texts = ["😀 The code is B-2.", "".join(f"Line {n} has the code C-3.\n" for n in range(500))]
    schema, source, target = (tmp_path / name for name in ("s.json", "in.jsonl", "out.jsonl"))
    schema.write_text(json.dumps(code))
    source.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    flags = ["--schema", schema, "--url", base_url, "--model", DUMMY, "--prompt", "Such as A-1."]
    done = subprocess.run([*COMMAND, "extract", source, target, *flags], stderr=subprocess.PIPE)
    assert done.returncode == 0 and b"read in parts: 1" in done.stderr, done.stderr
    short, long = map(json.loads, target.read_bytes().splitlines())
    assert (short["value"], short["value.source"]) == ("B-2", [14, 17])
    assert short["value.confidence"] is None  # The text left the model no choice.
    assert texts[1][slice(*long["value.source"])] == long["value"] == "C-3"
    (tmp_path / "expected.csv").write_text("value\nB-2\nD-4\n")
    scores = subprocess.check_output([*COMMAND, "score", target, tmp_path / "expected.csv"])
    assert b"1 of 2" in scores
