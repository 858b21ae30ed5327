"""Running a request, and what the page shows of its reply."""

import json

import pytest
from playwright.sync_api import expect

from deployments.protocol.errors import field_error
from deployments.protocol.events import (
    Alteration,
    FieldReport,
    FieldReports,
    Finish,
    Reasoning,
    Source,
    Text,
)
from tests.clients.playground.scripted import MODELS
from tests.clients.playground.user import (
    KEY,
    click,
    control,
    copied,
    enter_key,
    line,
    run,
    selected_text,
    texts,
    write,
)
from tests.driving import BOOLEAN, INTEGER, STRING, record

MARKUP = "<img src=x onerror=alert(1)></code><script>alert(2)</script>"
PAYMENT = record(to=STRING, amount=INTEGER | {"maximum": 1000})
ALTERED = (Alteration("/amount", "maximum", "be at most 1000", "2500"),)
OLD = "Old result"


def test_it_asks_for_a_key_and_says_when_that_is_wrong(open_page, url_with_key_and_prefix):
    page = open_page(url_with_key_and_prefix)
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    expect(control(page, "API key")).to_be_focused()
    run(page, "There is no model yet")
    for key, notice in [("wrong", "That key is wrong."), ("clé", "That key is wrong."), (KEY, "")]:
        control(page, "API key").fill(key)
        click(page, "Use key")
        expect(page.locator("#notice")).to_have_text(notice)
    expect(control(page, "Model")).to_have_value(MODELS[0])


def test_a_server_without_keys_asks_for_none(page):
    expect(control(page, "API key")).to_be_hidden()
    assert 'api_key="none"' in copied(page, "Copy code")


def test_it_works_under_a_route_prefix(open_page, url_with_key_and_prefix, replica):
    page = open_page(url_with_key_and_prefix)
    enter_key(page)
    assert page.url.endswith("/llm/playground")
    replica.will_write(True)
    write(page, BOOLEAN)
    run(page)
    assert f'base_url="{url_with_key_and_prefix}/v1"' in copied(page, "Copy code")


def test_the_chosen_model_answers(page, replicas):
    write(page, STRING)
    for name in reversed(MODELS):
        replicas[name].will_write(f"from {name}")
        control(page, "Model").select_option(name)
        run(page)
        expect(page.locator("#document")).to_have_text(f'"from {name}"')
        expect(page.locator("#code")).to_contain_text(f'model="{name}"')


def test_thinking_is_asked_for_and_shown_apart_from_the_document(page, replica):
    write(page, BOOLEAN)
    replica.will_write(True)
    run(page)
    expect(page.locator("#thinking")).to_be_hidden()
    replica.script.insert(0, Reasoning(0, MARKUP))
    control(page, "Think").check()
    run(page)
    page.get_by_text("Thinking", exact=True).click()
    expect(page.get_by_text(MARKUP)).to_be_visible()
    assert copied(page, "Copy JSON") == "true"
    chats = [request.generation.prompts for request in replica.requests]
    assert [chat.template_arguments["enable_thinking"] for chat in chats] == [False, True]


@pytest.mark.parametrize("label", ["Schema", "Prompt", "Max tokens"])
def test_an_edit_marks_the_result_as_old_until_it_is_undone(page, replica, label):
    replica.will_write(True)
    write(page, BOOLEAN)
    run(page)
    before = control(page, label).input_value()
    control(page, label).fill("12")
    expect(page.locator("#outcome")).to_contain_text(OLD)
    expect(page.locator("#outcome")).not_to_contain_text("Valid")
    control(page, label).fill(before)
    expect(page.locator("#outcome")).to_have_text("Valid: it fits the schema.")


def test_another_model_marks_the_result_as_old(page, replica):
    replica.will_write(True)
    write(page, BOOLEAN)
    run(page)
    control(page, "Model").select_option(MODELS[1])
    expect(page.locator("#outcome")).to_contain_text(OLD)


def start_paused_run(page, replica, how="click"):
    resume = replica.will_pause_between('"Once', ' upon a time"')
    write(page, STRING)
    getattr(page.get_by_role("button", name="Run", exact=True), how)()
    expect(page.locator("#document")).to_contain_text('"Once')
    return resume


def test_an_edit_during_a_run_marks_its_result_as_old(page, replica):
    resume = start_paused_run(page, replica)
    write(page, BOOLEAN)
    resume.set()
    expect(page.locator("#figures")).to_contain_text("9 tokens")
    expect(page.locator("#outcome")).to_contain_text(OLD)


def test_picking_an_example_stops_the_run_and_clears_its_result(page, replica):
    start_paused_run(page, replica)
    with page.expect_event("requestfailed", lambda request: "completions" in request.url):
        click(page, "Sort a ticket")
    expect(page.locator("#run")).to_have_text("Run")
    expect(page.locator("#document")).to_contain_text("Run the prompt")
    expect(page.locator("#outcome")).to_be_empty()


def test_neither_a_double_click_on_run_nor_enter_in_a_setting_stops_it(page, replica):
    resume = start_paused_run(page, replica, "dblclick")
    control(page, "Max tokens").press("Enter")
    resume.set()
    expect(page.locator("#outcome")).to_contain_text("Valid")
    assert len(replica.requests) == 1


@pytest.mark.parametrize("how", ["click", "dblclick", "Escape"])
def test_a_run_can_be_stopped(page, replica, how):
    start_paused_run(page, replica)
    with page.expect_event("requestfailed", lambda request: "completions" in request.url):
        if how == "Escape":
            page.keyboard.press(how)
        else:
            getattr(page.get_by_role("button", name="Stop"), how)()
    expect(page.locator("#outcome")).to_contain_text("Stopped")
    expect(page.get_by_role("button", name="Copy JSON")).to_be_disabled()
    replica.reset()
    replica.will_write("again")
    run(page)


def test_running_out_of_tokens_names_the_pages_controls(page, replica):
    replica.script = [Text(0, '"Once'), Finish(0, "truncated", 40)]
    write(page, STRING)
    control(page, "Max tokens").fill("40")
    control(page, "Close if cut").uncheck()
    run(page, "40 tokens ended before the document did. Raise “Max tokens”, or tick “Close if cut”")
    expect(page.locator("#outcome")).not_to_contain_text("'")
    expect(page.get_by_role("button", name="Copy JSON")).to_be_disabled()
    assert replica.requests[0].on_length == "error"
    control(page, "Max tokens").fill("400")
    expect(page.locator("#outcome")).to_contain_text(OLD)
    expect(page.locator("#outcome")).to_contain_text("Raise “Max tokens”")


@pytest.mark.parametrize(
    ("param", "words"),
    [
        ("max_tokens", "“Max tokens”"),
        ("messages", "“Prompt”"),
        ("json_options.confidence", "Untick “Confidence”"),
    ],
)
def test_an_error_about_a_field_names_its_control(page, replica, param, words):
    replica.script = [field_error("invalid_value", param, "it cannot be")]
    run(page, f"{words}: it cannot be.")


def test_an_altered_value_is_refused_and_shown_and_can_be_accepted(page, replica):
    replica.script = [Text(0, '{"to": "Ann'), Finish(0, "stop", 5, altered=ALTERED)]
    write(page, PAYMENT)
    run(page, "or tick “Accept altered” to get a value that fits")
    expect(page.locator("#outcome")).not_to_contain_text("response_format")
    expect(page.locator(".refusal")).to_contain_text("The model meant 2500 at /amount")
    expect(line(page, "to").locator(".mark")).to_have_count(0)
    replica.will_write({"to": "Ann", "amount": 250}, altered=ALTERED)
    control(page, "Accept altered").check()
    run(page, "Valid, but not what the model meant.")
    expect(line(page, "amount").locator(".mark")).to_have_text("altered")
    expect(page.locator("#note-meanings")).to_contain_text("another value than the model meant")


def test_a_rewritten_value_is_marked_and_explained(page, replica):
    replica.will_write({"due": "2026-03-14"}, rewritten=("/due",))
    write(page, record(due=STRING | {"format": "date"}))
    run(page)
    expect(line(page, "due").locator(".mark")).to_have_text("rewritten")
    expect(page.locator("#note-meanings")).to_contain_text("so it wrote this again")


def test_a_copied_values_place_is_marked_in_the_prompt_until_that_changes(page, replica):
    prompt = "😀😀 Oslo is far.\n" + "Filler.\n" * 30 + "Ann 🎻 Lee moved to Oslo."
    values = {"name": "Ann 🎻 Lee", "last": "Lee", "city": "Oslo"}  # two of the places overlap
    sources = {
        f"/{key}": Source(0, 0, prompt.rindex(value), prompt.rindex(value) + len(value))
        for key, value in values.items()
    }
    replica.will_write(values, fields=FieldReports([], [], [], None, sources))
    write(page, record(**dict.fromkeys(values, STRING | {"x-verbatim": True})), prompt)
    run(page)
    marks = page.locator(".prompt-editor mark")
    assert texts(marks) == "Ann 🎻 LeeOslo"
    control(page, "Prompt").press("Control+Home")
    expect(marks.last).not_to_be_in_viewport()
    for key, value in values.items():
        line(page, key).get_by_role("button", name="in the prompt").click()
        assert selected_text(page) == value
        expect(marks.last).to_be_in_viewport()
    rest = control(page, "Prompt").evaluate("field => field.value.slice(field.selectionEnd)")
    assert rest == "."  # the second Oslo, as the server said
    control(page, "Prompt").fill("Oslo")
    expect(marks).to_have_count(0)
    expect(page.get_by_role("button", name="in the prompt")).to_have_count(0)


def test_percentages_and_settings_are_explained_without_a_hover(page, replica):
    ratings = {"/sure": FieldReport(0.55, True, [(False, 0.45)])}
    replica.will_write({"sure": True}, fields=FieldReports([], [], [], ratings))
    write(page, record(sure=BOOLEAN))
    run(page)
    expect(line(page, "sure").locator(".notes > *")).to_have_text(
        ["overruled", "or false 45%", "55%"]
    )
    for meaning in ("How likely the model found the value,", "likeliest other", "first choice"):
        expect(page.locator("#note-meanings").get_by_text(meaning)).to_be_visible()
    settings = page.locator(".settings input").all()
    assert len(settings) == 6
    for setting in settings:
        expect(page.locator(f"#{setting.get_attribute('aria-describedby')}")).to_be_visible()
    expect(page.locator("[title]")).to_have_count(0)


def test_markup_is_shown_as_text(page, replica):
    replica.will_write({MARKUP: MARKUP})
    write(page, record(**{MARKUP: {"const": MARKUP}}), MARKUP)
    run(page)
    assert texts(page.locator("#document code")) == json.dumps({MARKUP: MARKUP})
    write(page, {MARKUP: STRING})
    expect(page.locator("#warnings")).to_contain_text("<img src=x")
    expect(page.locator("main img, main script")).to_have_count(0)
    write(page, {"type": MARKUP})
    expect(page.locator("#verdict")).to_contain_text("<img src=x")
    expect(page.locator("main img, main script")).to_have_count(0)


def test_it_works_by_keyboard_alone(page, replica):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    replica.will_write({"team": "billing", "urgency": "low", "wants_refund": True})
    tab_to("#examples :nth-child(2)")
    page.keyboard.press("Enter")
    expect(page.locator("button:focus")).to_have_text("Sort a ticket")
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


def test_on_a_narrow_screen_nothing_is_cut_off(page, replica):
    page.set_viewport_size({"width": 320, "height": 640})
    ratings = {"/sure": FieldReport(0.55, True, [(False, 0.45)])}
    replica.will_write({"word": "w" * 80, "sure": True}, fields=FieldReports([], [], [], ratings))
    write(page, record(word={"const": "w" * 80}, sure=BOOLEAN | {"descripton": ""}))
    expect(page.locator("#warnings")).to_be_visible()
    run(page)
    expect(page.locator("#document")).to_be_in_viewport()
    beyond = """all => all.filter(each => each.getBoundingClientRect().right > innerWidth)
        .map(each => each.outerHTML)"""
    assert page.locator("body *").evaluate_all(beyond) == []
