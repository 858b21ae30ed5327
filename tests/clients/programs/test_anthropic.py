"""The tool runner of Anthropic's SDK, on a model that decides for itself when to call."""

import anthropic
import pytest


@pytest.mark.parametrize("stream", [False, True])
def test_a_real_model_calls_a_tool_and_answers_from_its_result(base_url, stream):
    asked = []

    @anthropic.beta_tool
    def get_temperature(city: str) -> str:
        """Gives the temperature in a city now."""
        asked.append(city)
        return "17 degrees"

    url = base_url.removesuffix("/v1")
    client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, timeout=300)
    answer = client.beta.messages.tool_runner(
        model="local",
        max_tokens=32000,
        messages=[{"role": "user", "content": "What is the temperature in Oslo now?"}],
        tools=[get_temperature],
        stream=stream,
        max_iterations=3,
    ).until_done()
    assert asked == ["Oslo"]
    assert answer.stop_reason == "end_turn" and "17" in answer.content[0].text
