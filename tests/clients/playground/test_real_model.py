"""The playground against the default CPU model, behind an API key."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from benchmarks import servers
from deployments.tenancy.api_keys import VARIABLE
from tests.clients.playground.user import (
    KEY,
    click,
    control,
    copied,
    enter_key,
    line,
    run,
    texts,
    write,
)
from tests.cluster.watching import eventually, is_busy, is_idle
from tests.driving import BOOLEAN, STRING, is_valid, record

MODEL = "ibm-granite/granite-4.0-350m"


@pytest.fixture(scope="module")
def server():
    model = servers.cpu_model(MODEL, servers.CPU_ENGINE, model=MODEL)
    config = servers.cpu_config({"models": [model]}, servers.free_port())
    with servers.serve_run(config, servers.QUICK_START | {VARIABLE: KEY}) as server:
        yield server


@pytest.fixture
def page(open_page, server):
    page = open_page(server.url)
    enter_key(page)
    return page


def test_the_first_example_tells_forced_text_from_the_models_and_rates_its_values(page):
    expect(control(page, "Model")).to_have_value(MODEL)
    run(page, "Valid: it fits the schema.")
    document = copied(page, "Copy JSON")
    assert is_valid(json.loads(control(page, "Schema").input_value()), document)
    assert [item["quantity"] for item in json.loads(document)["items"]] == [3, 10]
    customer = line(page, "customer")
    assert "customer" in texts(customer.locator(".forced"))
    assert "Mina Okafor" in texts(customer.locator(".chosen"))
    assert share(customer) > 50
    expect(page.locator("#document .mark")).to_have_count(0)


def share(line):
    return float(texts(line.locator(".percent")).strip("<%"))


def test_sorting_a_ticket_shows_what_came_second(page):
    click(page, "Sort a ticket")
    run(page)
    expect(line(page, "team").locator("code")).to_contain_text("billing")
    expect(page.locator("#document .alternatives").first).to_be_visible()


def test_quoting_the_text_marks_each_value_in_the_prompt(page):
    click(page, "Quote the text")
    run(page)
    values = json.loads(copied(page, "Copy JSON"))
    assert values["phone"] == "020 7946 0123"
    expect(page.locator(".prompt-editor mark")).to_have_text(list(values.values()))


def test_breaking_a_rule_fails_unless_altered_values_are_accepted(page):
    click(page, "Break a rule")
    run(page, "tick “Accept altered”")
    expect(page.locator(".refusal")).to_contain_text("2500 at /amount")
    control(page, "Accept altered").check()
    run(page)
    expect(line(page, "amount").locator(".mark")).to_have_text("altered")
    assert share(line(page, "to")) > 50 > share(line(page, "amount"))


def test_respelling_a_date_rewrites_it(page):
    click(page, "Respell a date")
    run(page)
    expect(line(page, "due")).to_contain_text("2026-03-14")
    expect(line(page, "due").locator(".mark")).to_have_text("rewritten")


def test_running_out_of_tokens_closes_the_document_or_fails(page):
    click(page, "Run out of tokens")
    run(page, "closed early")
    expect(page.locator("#document .mark", has_text="cut").first).to_be_visible()
    expect(page.locator("#note-meanings")).to_contain_text("ran out")
    control(page, "Close if cut").uncheck()
    control(page, "Max tokens").fill("20")
    run(page, "budget of 20 tokens ended")
    expect(page.get_by_role("button", name="Copy JSON")).to_be_disabled()


def test_the_mistake_can_be_mended_and_a_model_that_cannot_think_still_answers(page):
    click(page, "Find the mistake")
    expect(page.locator("#verdict")).to_contain_text("Refused")
    write(page, control(page, "Schema").input_value().replace('"minimum": 2800, ', ""))
    expect(page.locator("#verdict")).to_contain_text("Accepted")
    control(page, "Think").check()
    control(page, "Accept altered").check()
    run(page)


def test_stop_frees_the_model(page, server):
    (engine,) = (process for process in server.processes() if "EngineCor" in process.name())
    write(page, record(story=STRING | {"minLength": 20_000}), "Tell a long story.")
    control(page, "Close if cut").uncheck()
    control(page, "Max tokens").fill("4000")  # minutes of work
    click(page, "Run")
    expect(page.locator("#document .chosen").first).to_be_visible()
    eventually(lambda: is_busy(engine), 20)
    click(page, "Stop")
    expect(page.locator("#outcome")).to_contain_text("Stopped")
    eventually(lambda: is_idle(engine), 20)
    write(page, BOOLEAN)
    run(page)


@pytest.mark.parametrize(("language", "shell"), [("Python", sys.executable), ("curl", "sh")])
def test_the_copied_code_runs_and_gets_the_same_document(page, language, shell):
    schema = r"""{"properties": {"it's": {"const": [null, true, "$HOME \/ \ud83d\ude00 `id`"]},
        "city": {"type": "string"}}, "required": ["it's", "city"], "type": "object"}"""
    write(page, schema, 'What\'s the "capital" of Norway?\n\\')
    run(page)
    document = copied(page, "Copy JSON")
    page.get_by_role("radio", name=language).check()
    code = copied(page, "Copy code")
    assert KEY not in code
    output = subprocess.check_output(
        [shell, "-c", code], env=os.environ | {"OPENAI_API_KEY": KEY}, text=True
    )
    if language == "curl":
        output = json.loads(output)["choices"][0]["message"]["content"]
    assert output.split("\n")[0] == document
