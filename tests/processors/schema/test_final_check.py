import json

import pytest

from processors import DocumentError
from processors.schema import final_check
from processors.schema.source.client_schema import ClientSchema
from tests.driving import NUMBER, STRING, record


@pytest.mark.parametrize(
    "text",
    ["", '{"a": 1', "{} x", '{"a": NaN}', '{"a": 1, "a": 1}', '"\\ud800"', '"\t"', "[" * 5000],
)
def test_parsing_is_strict(text):
    with pytest.raises(DocumentError) as failure:
        final_check.parse(text)
    assert failure.value.reason == "not_json"


def test_json_object_mode_needs_an_object():
    with pytest.raises(DocumentError) as failure:
        final_check.check_object("[]")
    assert failure.value.reason == "not_object"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (NUMBER | {"multipleOf": 0.01}, "19.99", "19.999"),
        (NUMBER | {"maximum": 1}, "1.0", "1.00000000000000000000001"),
        (STRING | {"format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        (STRING | {"nullable": True}, "null", "1"),
        (STRING | {"pattern": r"^(a+)\1$"}, '"aa"', '"aaa"'),
    ],
)
def test_the_clients_own_schema_decides(schema, good, bad):
    source = ClientSchema(json.dumps(record(x=schema)))
    final_check.check_value(final_check.parse(f'{{"x": {good}}}'), source)
    with pytest.raises(DocumentError, match="#/x") as failure:
        final_check.check_value(final_check.parse(f'{{"x": {bad}}}'), source)
    assert failure.value.reason == "schema_mismatch"
