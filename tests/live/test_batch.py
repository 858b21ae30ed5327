"""`strictserve batch` against the real server."""

import json
import subprocess
import sys

from tests.deployments.jobs.batch.jobs import row
from tests.live.asking import DUMMY


def test_each_row_gets_a_document_of_its_own_schema_or_its_error(base_url, tmp_path):
    def asking(name, schema):
        format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        return row(name, model=DUMMY, response_format=format, max_tokens=20)

    rows = [asking(str(number), {"const": {"n": number % 2}}) for number in range(8)]
    rows.insert(3, asking("bad", {"type": "text"}))
    target = tmp_path / "out.jsonl"
    command = [sys.executable, "-m", "deployments.cli", "batch", "-", target, "--url", base_url]
    assert subprocess.run(command, input=b"\n".join(rows)).returncode == 1
    lines = {line["custom_id"]: line for line in map(json.loads, target.read_text().splitlines())}
    assert lines.pop("bad")["error"]["code"] == "invalid_schema" and len(lines) == 8
    for name, line in lines.items():
        text = line["response"]["body"]["choices"][0]["message"]["content"]
        assert json.loads(text) == {"n": int(name) % 2} and line["response"]["request_id"]
