"""The files that a job reads, and the table that it writes."""

import csv
import json
import os
import sys
from pathlib import Path

import duckdb
import pytest

from tests.deployments.jobs.batch.jobs import refusal
from tests.deployments.jobs.extract.mock_api import COPIED, SCHEMA, completion

CLEAN = 'id,text\n007,"Invoice é1, item a costs 2;"\n008,Invoice B\n'


def csv_rows(path="out.csv", **dialect):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, **dialect))


def test_a_row_has_its_values_with_their_places_and_confidence(extract, server):
    assert extract(["😀 Invoice A7: item red cup costs 12;"], "--prompt", "Such as Invoice X.") == 0
    assert extract.rows == [
        {
            "text": "😀 Invoice A7: item red cup costs 12;",
            "number": "A7:",
            "items": [{"name": "red cup", "price": 12}],
            "_review": None,
            "_error": None,
            "number.source": [10, 13],
            "number.confidence": 0.9,
            "items.source": {"/0/name": [19, 26], "/0/price": [33, 35]},
            "items.confidence": 0.9,
        }
    ]
    (body,) = server.bodies
    (source,) = body["json_options"]["sources"]
    assert body["messages"][0]["content"] == "Such as Invoice X."
    assert body["messages"][source]["content"] == extract.rows[0]["text"]
    assert body["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_schema_without_verbatim_gets_advice_and_the_places_that_the_text_has(extract, server):
    text = "Artley: Art Shop, 12 or 2 of 1.234,50"
    document = {"shop": "Art Shop", "price": 1234.5, "count": 2, "mood": "calm", "word": "Art"}
    extract.use_schema({"properties": dict.fromkeys(document, True)})
    server.read = lambda _: completion(document)
    assert extract([text]) == 0 and "may invent values" in extract.said
    places = [extract.rows[0][f"{key}.source"] for key in document]
    assert places == [[8, 16], [29, 37], [24, 25], None, [8, 11]]


def test_a_row_says_why_it_needs_review_or_failed(extract, server):
    def read(text):
        if text == "bad":
            return refusal(400, "json_validate_failed")
        fields = {"/a": {"probability": 0.3}, "/b": {"probability": 0.4, "overruled": True}}
        fields["/c"] = {"probability": 0.2, "overruled": True}
        document = {"a": 1, "b": 2, "c": None, "d": "x", "e": [1]}
        return completion(document, fields=fields, nulled=["/c"], rewritten=["/d"], cut=["/e"])

    extract.use_schema({"properties": dict.fromkeys("abcde", True)})
    server.read = read
    assert extract(["good", "bad", " "]) == 1 and "To review: 1. Failed: 2." in extract.said
    good, bad, empty = extract.rows
    assert good["_review"] == (
        "a: low confidence; b: not the model's first choice; c: the model's value is not in the "
        "text; d: written again to fit the schema; e: cut short by the schema"
    )
    assert bad["_error"].startswith("json_validate_failed: ") and bad["a"] is None
    assert empty["_error"] == "the text is empty"
    extract("in.jsonl", "--min-confidence", 0.2)
    assert extract.rows[0]["_review"].startswith("d: ") and len(server.bodies) == 2


@pytest.mark.parametrize(
    ("name", "data", "flags"),
    [
        ("in.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), ()),
        ("in.csv", CLEAN.replace("\n", "\r").encode(), ()),
        ("in.csv", CLEAN.encode("cp1252"), ("--encoding", "cp1252")),
        (
            "in.csv",
            b'\nid ;text;\n007;"Invoice \xc3\xa91, item a costs 2;";\n;;\n \n008;Invoice B;',
            (),
        ),
        ("in.csv", 'id, text\n007, "Invoice é1, item a costs 2;"\n008, Invoice B'.encode(), ()),
        (
            "in.tsv",
            "id\ttext\n007\tInvoice é1, item a costs 2;\n008\tInvoice B".encode("utf-16"),
            ("--encoding", "utf-16"),
        ),
        (
            "in.jsonl",
            b'\xef\xbb\xbf{"id":"007","text":"Invoice \\u00e91, item a costs 2;"}'
            b'\r\n\r\n{"id":"008","text":"Invoice B"}',
            ("--column", "TEXT"),
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_table(extract, name, data, flags):
    Path("clean.csv").write_text(CLEAN)
    Path(name).write_bytes(data)
    assert extract("clean.csv", to="clean-out.csv") == extract(name, *flags, to="out.csv") == 0
    assert Path("out.csv").read_bytes() == Path("clean-out.csv").read_bytes()
    assert [(row["id"], row["number"]) for row in csv_rows()] == [("007", "é1,"), ("008", "B")]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("in.csv", CLEAN.encode("cp1252"), "--encoding"),
        ("in.csv", b"Invoices of May\n\n" + CLEAN.encode(), "line 3: it has 2 cells"),
        ("in.csv", b"Invoices of May,\n" + CLEAN.encode(), "line 2: it has 2 cells"),
        ("in.csv", b"id,text\n1,a\n2\n", "line 3: it has 1 cells"),
        ("in.csv", b'id,text\n1,"a\n2,b\n', "line 3: unexpected end"),
        ("in.csv", b"text,text\na,b\n", "two columns are named 'text'"),
        ("in.csv", b"id,body\n1,a\n", "['id', 'body']. Name the one that holds the texts"),
        ("in.csv", b"id,text\n", "has no rows"),
        ("in.jsonl", b'{"text": "a"}\n[1]\n', "line 2: each line must be one JSON object"),
        ("in.jsonl", b'{"text": "\\ud800"}', "line 1: "),
        ("in.jsonl", b'{"text": "a", "n": 1e99999999999999999999}', "line 1: "),
        ("in.parquet", CLEAN.encode(), "in.parquet: "),
        ("in.xlsx", b"PK", "must end in one of .csv"),
    ],
)
def test_a_faulty_input_is_named_before_anything_is_sent(extract, server, name, data, cause):
    Path(name).write_bytes(data)
    assert extract(name) == 2 and cause in extract.said
    assert server.bodies == [] and sorted(os.listdir()) == [name, "schema.json"]


def test_json_values_pass_through_unrounded(extract):
    cells = '"n":0.10000000000000000001,"big":123456789012345678901234567890'
    cells += ',"at":"2024-01-01T10:00:00Z"'
    Path("in.jsonl").write_text(f'{{{cells},"text":"Invoice A","tags":[{{"a":1.50}}]}}\n')
    assert extract("in.jsonl") == extract("in.jsonl", to="out.parquet") == 0
    assert Path("out.jsonl").read_text().startswith(Path("in.jsonl").read_text()[:-2])
    Path("in.jsonl").write_text('{"text":"a","i":1,"f":1,"b":true}\n{"text":"b","f":0.5}')
    assert extract("in.jsonl", to="typed.parquet") == 0
    typed = duckdb.sql("SELECT i, f, b FROM 'typed.parquet'").fetchall()
    assert repr(typed) == "[(1, 1.0, True), (None, 0.5, None)]"
    (stored,) = duckdb.sql("SELECT n, big, \"at\" FROM 'out.parquet'").fetchall()
    assert stored == (
        "0.10000000000000000001",
        "123456789012345678901234567890",
        "2024-01-01T10:00:00Z",
    )


def test_parquet_columns_keep_their_types_and_values(extract):
    original = duckdb.sql("""
        SELECT '007' id, 'Invoice ' || range body, 12345678901234567890.123456789 exact,
            1.50::DECIMAL(5, 2) price, 12345678901234567.8 wide, 0.1::FLOAT single,
            'nan'::DOUBLE gap, TIMESTAMP_NS '2024-01-01 10:00:00.123456789' nanos,
            TIMESTAMPTZ '2024-01-01 10:00+02' zoned,
            '\\xFF\\x00a'::BLOB bytes, MAP {1: 'a'} lookup, {'x': [1, 2]} "a.b c", NULL::DATE unset
        FROM range(300)
    """)
    original.write_parquet("in[1].parquet")
    Path("in1.parquet").touch()
    assert extract("in[1].parquet", "--column", "body", to="out.parquet") == 0
    written = duckdb.read_parquet("out.parquet")
    passed = written.select(*(f'"{name}"' for name in original.columns))
    assert passed.types == original.types and original.except_(passed).fetchall() == []
    assert written.select('number, "number.confidence"').fetchall() == [
        (str(n), 0.9) for n in range(300)
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_text_that_a_spreadsheet_would_run_stays_text(extract, name):
    cells = ["=1+1", "+47 555", "-A1", "@SUM(A1)", " =1", "\t1", "-12.5", "a=b"]
    lines = [json.dumps({"=x": cell, "text": "Invoice =A1"}) for cell in cells]
    Path("in.jsonl").write_text("\n".join(lines))
    assert extract("in.jsonl", to=name) == 0
    rows = csv_rows(name, delimiter="\t" if name.endswith("tsv") else ",")
    assert [row["'=x"] for row in rows] == ["'" + cell for cell in cells[:-2]] + cells[-2:]
    assert rows[0]["number"] == "'=A1"


def test_an_input_column_with_a_fields_name_is_kept(extract):
    Path("in.csv").write_text("Number,text\n007,Invoice A\n")
    assert extract("in.csv") == 0
    assert (extract.rows[0]["Number"], extract.rows[0]["extracted.number"]) == ("007", "A")


def test_a_folder_gives_a_row_for_each_text_and_image(extract, server):
    files = {
        "a.txt": b"\xef\xbb\xbfInvoice A",
        "b/scan.JPG": b"\xff\xd8",
        "c.pdf": b"%PDF-1.7",
        os.fsdecode(b"d\xff.txt"): b"\xe9",
        ".hidden": b"Invoice H",
    }
    Path("in/b").mkdir(parents=True)
    for name, data in files.items():
        Path("in", name).write_bytes(data)
    server.read = lambda content: completion({"number": "A" if content == "Invoice A" else "S"})
    assert extract("in") == 1
    text, image, pdf, latin = extract.rows
    assert [row["file"] for row in extract.rows] == ["a.txt", "b/scan.JPG", "c.pdf", "d\\xff.txt"]
    assert (text["number"], image["number"], image["number.source"]) == ("A", "S", None)
    assert "convert this PDF" in pdf["_error"] and "--encoding" in latin["_error"]
    (body,) = (each for each in server.bodies if "data:image/jpeg;base64,/9g=" in json.dumps(each))
    assert "x-verbatim" not in json.dumps(body)
    assert extract("in", to="in/out.csv") == 2 and "is the input, or inside it" in extract.said


@pytest.mark.parametrize(
    "content",
    [
        "properties:\n  number: {type: string, x-verbatim: true}\n",
        json.dumps({"name": "a", "schema": {"properties": {"number": COPIED}}}),
        json.dumps([{"name": "a", "input_schema": {"properties": {"number": COPIED}}}]),
    ],
)
def test_the_schema_is_whatever_check_reads(extract, server, content):
    Path("schema").write_text(content, encoding="utf-8-sig")
    assert extract(["Invoice A"], "--schema", "schema") == 0 and extract.rows[0]["number"] == "A"
    sent = server.bodies[0]["response_format"]["json_schema"]["schema"]
    assert sent == {"properties": {"number": COPIED}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "schema.json is refused"),
        ([{"name": name, "input_schema": SCHEMA} for name in "ab"], "with 2 schemas"),
        ({"properties": {"a": {}, "A": {}}}, "two columns would be named 'a'"),
    ],
)
def test_a_faulty_schema_is_named(extract, schema, cause):
    extract.use_schema(schema)
    assert extract(["a"]) == 2 and cause in extract.said


def test_a_pydantic_class_gives_a_column_for_each_nested_key(extract, server, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("invoice_models.py").write_text(
        "from pydantic import BaseModel\n"
        "class Party(BaseModel):\n    name: str\n"
        "class Invoice(BaseModel):\n    seller: Party\n    buyer: Party | None\n"
        "    tax: dict[str, int]\n"
    )
    server.read = lambda _: completion({"seller": {"name": "A"}, "buyer": None, "tax": {"x": 1}})
    assert extract(["A"], "--schema", "invoice_models:Invoice") == 0
    assert list(extract.rows[0].items())[1:4] == [
        ("seller.name", "A"),
        ("buyer.name", None),
        ("tax", {"x": 1}),
    ]
    assert extract(["A"], "--schema", "invoice_models:Bill") == 2 and "'Bill'" in extract.said


def test_a_schema_that_lists_no_keys_gives_one_column(extract, server):
    extract.use_schema({"type": "array", "items": COPIED})
    server.read = lambda _: completion(["a"])
    assert extract(["a"]) == 0 and extract.rows[0]["value"] == ["a"]
