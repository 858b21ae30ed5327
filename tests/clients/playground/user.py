"""What a user does on the playground's page, and sees there."""

import json

from playwright.sync_api import expect

KEY = "playground-key"
expect.set_options(timeout=60_000)


def enter_key(page):
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("Accepted")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True)


def write(page, schema, prompt=None):
    text = schema if isinstance(schema, str) else json.dumps(schema, indent=2)
    control(page, "Schema").fill(text)
    if prompt:
        control(page, "Prompt").fill(prompt)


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


def selected_text(page):
    script = "field => field.value.slice(field.selectionStart, field.selectionEnd)"
    return page.locator("textarea:focus").evaluate(script)
