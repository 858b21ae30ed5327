"""The playground in Chromium, against a real model behind an API key."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks import servers
from deployments.tenancy.api_keys import VARIABLE
from tests.driving import is_valid, record

MODEL = "ibm-granite/granite-4.0-350m"
KEY = "playground-key"
MARKUP = "<img src=x onerror=alert(1)></code><script>alert(2)</script>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install Chromium, or name another build of it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def url():
    model = servers.cpu_model(MODEL, servers.CPU_ENGINE, model=MODEL)
    config = servers.cpu_config({"models": [model]}, servers.free_port())
    with servers.serve_run(config, servers.QUICK_START | {VARIABLE: KEY}) as server:
        yield server.url


@pytest.fixture
def locked(chromium, url):
    """The page before it has a key. Any script error or request to elsewhere fails the test."""
    faults, asked = [], []
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
    assert faults == []
    assert [each for each in asked if not each.startswith(url)] == []


@pytest.fixture
def page(locked):
    locked.get_by_label("API key").fill(KEY)
    locked.keyboard.press("Enter")
    expect(locked.locator("#verdict")).to_contain_text("Accepted")
    return locked


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def write(page, schema, prompt=None):
    text = schema if isinstance(schema, str) else json.dumps(schema, indent=2)
    page.get_by_label("Schema", exact=True).fill(text)
    if prompt:
        page.get_by_label("Prompt").fill(prompt)


def run(page, outcome="Valid"):
    click(page, "Run")
    expect(page.locator("#outcome")).to_contain_text(outcome)


def copied(page, button):
    click(page, button)
    expect(page.locator("button:focus")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def line(page, key):
    return page.locator(".line", has_text=f'"{key}":')


def texts(locator):
    return "".join(locator.all_text_contents())


def test_it_asks_for_a_key_and_says_when_that_is_wrong(locked):
    expect(locked.get_by_role("alert")).to_have_text("This server needs an API key.")
    expect(locked.get_by_label("API key")).to_be_focused()
    for key, notice in [("wrong", "That key is wrong."), ("clé", "That key is wrong."), (KEY, "")]:
        locked.get_by_label("API key").fill(key)
        click(locked, "Use key")
        expect(locked.locator("#notice")).to_have_text(notice)
    expect(locked.get_by_label("Model")).to_have_value(MODEL)


@pytest.mark.parametrize(
    ("schema", "verdict", "marked"),
    [
        ('{"type": "object",\n}', "expected a key in double quotes", "}"),
        (record(**{"a/b": {"type": "text"}}), "Refused", '"type": "text"'),
        (record(n={"type": "integer", "minimum": 5, "maximum": 1}), "Refused", '"n": {'),
        ({"name": "out", "schema": {"type": "null"}}, "Refused", None),
        ("[1]", "Refused", "[1]"),
    ],
    ids=["syntax", "keyword", "unsatisfiable", "wrapper", "array"],
)
def test_a_wrong_schema_is_marked_where_it_is_wrong(page, schema, verdict, marked):
    write(page, schema)
    expect(page.locator("#verdict")).to_contain_text(verdict)
    if marked:
        page.get_by_role("button", name="Go to line").click()
        selected = "field => field.value.slice(field.selectionStart, field.selectionEnd)"
        assert page.locator("#schema:focus").evaluate(selected) == marked
        expect(page.locator(".editor mark")).to_have_text(marked)


def test_every_example_is_accepted_but_the_one_with_a_mistake(page):
    examples = page.get_by_role("group", name="Examples").get_by_role("button").all()
    assert len(examples) > 1
    for example in examples:
        example.click()
        is_wrong = "mistake" in example.text_content()
        expect(page.locator("#verdict")).to_contain_text("Refused" if is_wrong else "Accepted")


def test_forced_text_confidence_and_overruled_values_are_told_apart(page):
    schema = record(name={"type": "string"}, age={"type": "integer", "maximum": 20})
    write(page, schema, "Extract the person: Ann is 31 years old.")
    run(page)
    document = copied(page, "Copy JSON")
    assert is_valid(schema, document) and json.loads(document)["name"] == "Ann"
    name, age = line(page, "name"), line(page, "age")
    assert "name" in texts(name.locator(".forced")) and "Ann" in texts(name.locator(".chosen"))
    expect(name.locator(".mark")).to_have_count(0)
    expect(age.locator(".mark")).to_have_text("overruled")
    shares = [float(texts(each.locator(".percent")).strip("<%")) for each in (name, age)]
    assert shares[0] > 50 > shares[1]


def test_a_document_that_runs_out_of_tokens_is_closed_or_fails(page):
    click(page, "Run out of tokens")
    page.get_by_label("Max tokens").fill("40")
    run(page, "closed early")
    expect(page.locator("#document .mark", has_text="cut").first).to_be_visible()
    expect(page.locator("#marks")).to_contain_text("The tokens ran out")
    page.get_by_label("Close if cut").uncheck()
    run(page, "the budget of 40 tokens ended")
    expect(page.get_by_role("button", name="Copy JSON")).to_be_disabled()


@pytest.mark.parametrize("by_keyboard", [False, True])
def test_a_document_streams_in_and_can_be_stopped(page, by_keyboard):
    write(page, record(story={"type": "string", "minLength": 600}), "Tell a long story.")
    page.get_by_label("Max tokens").fill("2000")
    click(page, "Run")
    expect(page.locator("#document .chosen").first).to_be_visible()
    with page.expect_event("requestfailed"):  # the connection is closed, which ends the generation
        page.keyboard.press("Escape") if by_keyboard else click(page, "Stop")
    expect(page.locator("#outcome")).to_contain_text("Stopped")
    write(page, {"type": "boolean"})
    run(page)


def test_markup_is_shown_as_text(page):
    write(page, record(**{MARKUP: {"const": MARKUP}}), MARKUP)
    run(page)
    assert texts(page.locator("#document code")) == json.dumps({MARKUP: MARKUP})
    write(page, {"type": MARKUP})
    expect(page.locator("#verdict")).to_contain_text("<img src=x")
    expect(page.locator("main img, main script")).to_have_count(0)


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


def test_it_works_by_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#examples :nth-child(2)")
    page.keyboard.press("Enter")
    tab_to("#prompt")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("Valid")
    expect(line(page, "team")).to_contain_text("billing")
    tab_to("[name=language]")
    page.keyboard.press("ArrowRight")
    tab_to("#copy-code")
    page.keyboard.press("Enter")
    expect(page.locator("#copy-code")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("curl ")


def test_on_a_narrow_screen_nothing_is_cut_off(page):
    page.set_viewport_size({"width": 320, "height": 640})
    write(page, record(word={"const": "w" * 80}, sure={"type": "boolean"}))
    run(page)
    expect(page.locator("#document")).to_be_in_viewport()
    beyond = """all => all.filter(each => each.getBoundingClientRect().right > innerWidth)
        .map(each => each.outerHTML)"""
    assert page.locator("body *").evaluate_all(beyond) == []
