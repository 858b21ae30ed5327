from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from processors.verbatim.places import find_places


def marked(values, text):
    """The text with each value's place in brackets."""
    for _, start, end in sorted(find_places(values, [text]).values(), reverse=True):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    return text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"/name": "Ann"}, "Annabel met [Ann]."),
        ({"/name": "Ann"}, "Only [Ann]abel."),
        ({"/n": "12"}, "112, -12, 12.5 and [12]"),
        ({"/n": Decimal(2)}, "On 2024-02-02, A2 bought [2]."),
        ({"/n": Decimal("1234.5")}, "😀 Total: [1.234,50] €"),
        ({"/n": Decimal("1234.5")}, "Total: [1 234,50] €"),
        ({"/0": "b", "/1": "a", "/2": "b"}, "a [b] [a] [b]"),
        ({"0#/city": "Oslo", "1#/city": "Oslo"}, "[Oslo], then [Oslo]"),
        (
            {"/0/count": Decimal(2), "/0/name": "glue", "/1/count": Decimal(2), "/1/name": "rope"},
            "Page 2\nnails 2\n[glue] x [2]\n[rope] x [2]\n2 items",
        ),
    ],
)
def test_of_several_occurrences_the_likeliest_is_chosen(values, expected):
    assert marked(values, expected.replace("[", "").replace("]", "")) == expected


def test_an_item_out_of_order_still_gets_its_place():
    assert marked({"/0": "b", "/1": "a"}, "a b") == "[a] [b]"


def test_a_value_never_spans_two_texts():
    assert find_places({"": "a\nb"}, ["a", "b", "xa\nb"]) == {"": (2, 1, 4)}


@given(st.lists(st.text("ab é\n", min_size=1), min_size=1), st.data())
def test_a_place_holds_its_value(texts, data):
    values = {}
    for index in range(4):
        text = data.draw(st.sampled_from(texts))
        start = data.draw(st.integers(0, len(text) - 1))
        values[f"/{index // 2}/{index % 2}x"] = text[start : start + 3]
    places = find_places(values, texts)
    assert {at: texts[text][start:end] for at, (text, start, end) in places.items()} == values
