"""The verdict and the warnings under the schema, which come from the real compiler."""

import pytest
from playwright.sync_api import expect

from tests.clients.playground.user import click, selected_text, write
from tests.driving import STRING, record

TYPES = '"null", "boolean", "integer", "number", "string", "array" and "object"'


@pytest.mark.parametrize(
    ("schema", "verdict", "marked"),
    [
        ('{"type": "object",\n}', "a key in double quotes. Remove the comma", "}"),
        (r'{"pattern": "^\\w\d+$"}', r"is doubled. Write \\d for \d.", r"\d"),
        ('{"title": "two\nlines"}', r"Write a line break as \n", '"two'),
        ('{"title": "a\tb"}', r"Write a tab as \t", '"a\tb"'),
        ("{'type': 'null'}", "no single quotes", "'type'"),
        ('{"uniqueItems": True}', "Write true.", "True"),
        ("{ // mine\n}", "no comments", "//"),
        ('{"enum": [1', "expected a comma or ] after this", "1"),
        (record(**{"a/b": {"type": "text"}}), "Refused", '"type": "text"'),
        ({"type": "int"}, f'Did you mean "integer"? The types are {TYPES}', '"type": "int"'),
        (
            record(n={"type": "integer", "minimum": 5, "maximum": 1}),
            '"minimum": 5 clashes with "maximum": 1',
            '"n": {',
        ),
        ({"name": "out", "schema": {"type": "null"}}, "Refused", None),
        ("[1]", "Refused", "[1]"),
    ],
)
def test_a_wrong_schema_is_marked_where_it_is_wrong(page, schema, verdict, marked):
    write(page, schema)
    expect(page.locator("#verdict")).to_contain_text(verdict)
    if marked:
        page.get_by_role("button", name="Go to line").click()
        assert selected_text(page) == marked
        expect(page.locator(".schema-editor mark")).to_have_text(marked)


def test_a_misspelt_keyword_gets_a_warning_until_it_is_mended(page):
    write(page, record(code=STRING | {"maxLenght": 3}))
    warning = page.get_by_role("list", name="Warnings").get_by_role("listitem")
    expect(warning).to_contain_text('Did you mean "maxLength"?')
    expect(page.locator("#verdict.warn")).to_contain_text("may not say what you meant")
    click(page, "Go to line 6")
    assert selected_text(page) == '"maxLenght": 3'
    expect(page.locator(".schema-editor mark")).to_have_text('"maxLenght": 3')
    write(page, record(code=STRING | {"maxLength": 3}))
    expect(page.locator("#verdict.good")).to_contain_text("All of it is enforced")
    expect(warning).to_have_count(0)


def test_each_required_name_that_is_no_property_gets_a_warning(page):
    write(page, record(name=STRING) | {"required": ["nmae", "age"]})
    warnings = page.get_by_role("list", name="Warnings").get_by_role("listitem")
    expect(warnings).to_contain_text(['"nmae" is required, but', '"age" is required, but'])
    expect(page.locator(".schema-editor mark")).to_have_text(['"nmae"', '"age"'])


def test_every_example_is_accepted_without_warnings_but_the_one_with_a_mistake(page):
    examples = page.get_by_role("group", name="Examples").get_by_role("button").all()
    assert len(examples) > 1
    for example in examples:
        example.click()
        verdict = "Refused" if "mistake" in example.text_content() else "All of it is enforced"
        expect(page.locator("#verdict")).to_contain_text(verdict)
