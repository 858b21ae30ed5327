"""Texts that are longer than the context."""

import random
import re

import pytest
from aiohttp import web

from deployments.jobs.extract import parts
from tests.deployments.jobs.batch.jobs import refusal
from tests.deployments.jobs.extract.mock_api import COPIED, SCHEMA, completion, read_invoice

FILLER = "Nothing of note.\n" * 90  # Two of these exceed the mock's context.


def long_invoice(separator, seed, length):
    """Few names and prices occur, so most items have equal ones next to them."""
    choose, text, items = random.Random(seed).choice, "😀 Invoice A7 ", []
    while len(text) < length:
        items.append(
            {"name": choose(["cup", "big red cup", "tea für two"]), "price": choose([1, 12])}
        )
        text += "item {name} costs {price};".format(**items[-1]) + separator
    return text, items


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("separator", ["\n", " "], ids=["lines", "cut inside items"])
def test_ten_times_the_context_loses_and_doubles_no_item(extract, server, separator, seed):
    text, items = long_invoice(separator, seed, 10 * server.context_chars)
    assert extract([text]) == 0 and "read in parts: 1" in extract.said
    (row,) = extract.rows
    assert row["items"] == items and row["number"] == "A7" and row["_review"] is None
    places = [list(match.span(1)) for match in re.finditer("item (.+?) costs", text)]
    assert [row["items.source"][f"/{index}/name"] for index in range(len(items))] == places
    sent = len(server.bodies)
    assert extract([text]) == 0 and extract.rows == [row] and len(server.bodies) == sent


def test_parts_of_very_unequal_length_double_no_item(extract, server):
    """The second half is dense in tokens, so the first one's margin spans several of its parts."""
    text, items = long_invoice("\n", 0, 20_000)
    server.context_chars = 12_000

    def read(part):
        fits = "Invoice" in part or len(part) < 500
        return read_invoice(part) if fits else refusal(400, "context_length_exceeded")

    server.read = read
    assert extract([text]) == 0 and extract.rows[0]["items"] == items


def test_items_that_the_server_does_not_place_are_found_in_the_text(extract, server):
    names = [f"guest {number}" for number in range(600)]
    extract.use_schema({"type": "array", "items": {"type": "string"}})
    server.read = lambda text: completion(re.findall(r"guest \d+", text))
    assert extract(["\n".join(names)]) == 0 and extract.rows[0]["value"] == names


def test_a_value_that_all_items_share_does_not_join_them(extract, server):
    extract.use_schema({"type": "array"})
    server.read = lambda text: completion([[name, "EUR"] for name in re.findall(r"n\d", text)])
    assert extract([f"n1 n2\n{FILLER}All in EUR\n{FILLER}n3 n4"]) == 0
    assert [name for name, _ in extract.rows[0]["value"]] == ["n1", "n2", "n3", "n4"]


def test_where_parts_disagree_the_row_says_so_and_has_the_surer_value(extract, server):
    def read(text):
        number = re.search(r"Invoice (\w+)", text)[1]
        fields = {"/number": {"probability": {"A": 0.6, "B": 0.7}[number]}}
        return completion({"number": number, "items": []}, fields=fields)

    server.read = read
    assert extract([text := f"Invoice A\n{FILLER * 2}Invoice B"]) == 0
    (row,) = extract.rows
    assert (row["number"], row["number.source"]) == ("B", [len(text) - 1, len(text)])
    assert row["_review"] == "number: parts disagree (also read: A)"


def test_an_item_that_one_part_misread_appears_once_and_is_marked(extract, server):
    def read(text):
        item = {"name": "big red cup", "price": 1 if "Invoice" in text else 2}
        return completion({"number": "A", "items": [item]})

    server.read = read
    assert extract([f"Invoice A\n{FILLER}1 big red cup costs 2\n{FILLER}"]) == 0
    (row,) = extract.rows
    assert len(row["items"]) == 1 and row["_review"].startswith("items.0.price: parts disagree")


def test_a_part_may_lack_a_required_value_but_the_whole_text_may_not(extract, server):
    assert extract([FILLER * 2]) == 0
    whole, *halves = (body["response_format"]["json_schema"]["schema"] for body in server.bodies)
    assert whole == SCHEMA and halves[0]["properties"] == SCHEMA["properties"] | {
        "number": {"anyOf": [COPIED, {"type": "null"}]}
    }
    assert extract.rows[0]["_review"] == "number: the joined parts break the schema's 'type'"


def test_joined_lists_stay_unique_and_items_with_no_place_are_matched_by_value(extract, server):
    extract.use_schema({"properties": {"names": {"uniqueItems": True}, "moods": {}}})
    server.read = lambda _: completion({"names": ["Ann"], "moods": ["calm"]})
    assert extract([f"Ann\n{FILLER * 2}Ann"]) == 0
    (row,) = extract.rows
    assert (row["names"], row["moods"]) == (["Ann"], ["calm"])
    assert row["_review"] == "moods: equal items with no place were taken for one"


def test_a_part_that_fails_is_named_and_the_others_are_kept(extract, server):
    server.read = lambda text: refusal(400, "invalid_value") if "!" in text else read_invoice(text)
    assert extract([text := f"Invoice A\n{FILLER * 2}!"]) == 1
    (row,) = extract.rows
    assert row["number"] == "A" and f" to {len(text)}: invalid_value" in row["_error"]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"code": "json_validate_failed", "reason": "truncated"}),
        (400, {"code": "schema_too_complex", "param": "messages"}),
        (413, {"code": "request_too_large"}),
    ],
)
def test_each_limit_that_a_shorter_text_avoids_cuts_it_but_not_for_ever(
    extract, server, status, error
):
    def read(text):
        if len(text) > limit:
            return web.json_response({"error": error | {"message": "Too long."}}, status=status)
        return read_invoice(text)

    server.read, limit = read, 800
    text, items = long_invoice("\n", 0, 1900)
    assert extract([text]) == 0 and extract.rows[0]["items"] == items
    limit = 0
    assert extract([text], "--prompt", "Again.") == 1 and "Too long." in extract.rows[0]["_error"]
    assert min(map(len, server.prompts)) > parts.MIN_CUT_CHARS / 2


def test_a_text_beyond_the_limit_on_a_body_is_cut_unasked(extract, server, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_CHARS", 1000)
    text, items = long_invoice("\n", 0, 5000)
    assert extract([text]) == 0 and extract.rows[0]["items"] == items
    assert max(map(len, server.prompts)) <= 1000
