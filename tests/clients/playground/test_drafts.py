"""The page keeps the user's work, and never the key."""

import pytest
from playwright.sync_api import expect

from tests.clients.playground.scripted import MODELS
from tests.clients.playground.user import KEY, click, control, enter_key, write

SCHEMA = '{"enum": [1.50,\n  "half-typed'
DRAFT = {"Schema": SCHEMA, "Prompt": "My own 😀 prompt", "Max tokens": "41", "Temperature": "0.7"}
TICKS = {"Confidence": False, "Close if cut": False, "Accept altered": True, "Think": True}
DEFAULT_TICKS = {label: not is_ticked for label, is_ticked in TICKS.items()}


def fill_in(page):
    for label, value in DRAFT.items():
        control(page, label).fill(value)
    for label, is_ticked in TICKS.items():
        control(page, label).set_checked(is_ticked)


def expect_form(page, values=DRAFT, ticks=TICKS):
    for label, value in values.items():
        expect(control(page, label)).to_have_value(value)
    for label, is_ticked in ticks.items():
        expect(control(page, label)).to_be_checked(checked=is_ticked)


def draft_buttons(page):
    return page.get_by_role("group", name="Drafts").get_by_role("button")


@pytest.mark.parametrize("way", ["reload", "back", "new tab"])
def test_the_draft_and_all_settings_outlive_the_page(page, open_page, url, way):
    fill_in(page)
    control(page, "Model").select_option(MODELS[1])
    page.get_by_role("radio", name="curl").check()
    if way == "reload":
        page.reload()
    elif way == "back":
        page.goto(f"{url}/health")
        page.go_back()
    else:
        page.close()
        page = open_page(url)
    expect_form(page, DRAFT | {"Model": MODELS[1]})
    expect(page.get_by_role("radio", name="curl")).to_be_checked()
    expect(draft_buttons(page)).to_have_text(["Your draft"])


def test_an_example_sets_every_setting_and_has_a_way_back_even_after_a_reload(page):
    fill_in(page)
    click(page, "Run out of tokens")
    expect_form(page, {"Max tokens": "70", "Temperature": "0"}, DEFAULT_TICKS)
    page.reload()
    expect(page.locator("#caption")).to_contain_text("70 tokens")
    click(page, "Your draft")
    expect_form(page)


def test_editing_an_example_starts_another_draft_and_a_setting_does_not(page):
    fill_in(page)
    click(page, "Break a rule")
    control(page, "Accept altered").check()
    expect(page.locator("#caption")).to_contain_text("Accept altered")
    expect(draft_buttons(page)).to_have_text(["Your draft"])
    control(page, "Prompt").fill("Send 7.")
    expect(page.get_by_role("button", pressed=True)).to_have_text("Your draft 2")
    click(page, "Your draft")
    expect_form(page)
    click(page, "Your draft 2")
    expect(control(page, "Prompt")).to_have_value("Send 7.")


def test_two_tabs_do_not_overwrite_each_others_work(page, open_page, url):
    write(page, "true", "From both")
    other = open_page(url)
    control(other, "Prompt").fill("From the second")
    page.reload()
    expect(control(page, "Prompt")).to_have_value("From both")
    control(page, "Prompt").fill("From the first")
    for name, prompt in [("Your draft", "From the second"), ("Your draft 2", "From the first")]:
        click(page, name)
        expect(control(page, "Prompt")).to_have_value(prompt)


def stored(page):
    return page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")


def test_a_deleted_draft_is_gone_from_the_browser(page):
    write(page, "true", "Confidential")
    assert "Confidential" in stored(page)
    click(page, "Delete this draft")
    expect(draft_buttons(page)).to_have_count(0)
    assert "Confidential" not in stored(page)


def test_the_key_is_never_kept(open_page, url_with_key_and_prefix):
    page = open_page(url_with_key_and_prefix)
    enter_key(page)
    fill_in(page)
    assert "half-typed" in stored(page) and KEY not in stored(page) + page.url
    page.reload()
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    expect_form(page, DRAFT | {"API key": ""})


def test_with_storage_blocked_it_says_so_and_still_has_a_way_back(open_page, url):
    blocking = """for (const name of ["localStorage", "sessionStorage"])
        Object.defineProperty(window, name, {get() { throw new DOMException("denied"); }});"""
    page = open_page(url, blocking)
    fill_in(page)
    expect(page.locator("#caption")).to_contain_text("may be lost")
    click(page, "Sort a ticket")
    click(page, "Your draft")
    expect_form(page)


def test_damaged_storage_gives_the_first_example(page):
    write(page, "true")
    page.evaluate("""for (const storage of [localStorage, sessionStorage])
        for (const name of Object.keys(storage)) storage[name] = "{oops";""")
    page.reload()
    expect(page.get_by_role("button", pressed=True)).to_have_text("Read an order")
