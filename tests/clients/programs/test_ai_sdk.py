import json

import pytest


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_second_turn_an_object_and_a_streamed_tool_loop(node_project, base_url, run, api):
    done = run("node", node_project / "ai_sdk.js", base_url, api)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert ("item_reference" in str(result["secondRequest"])) == (api == "responses")
    assert result["person"] == {"first_name": "Ingrid"}
    assert result["cities"] == ["Oslo"] and "17" in result["answer"]
