"""`strictserve score`, on tables such as `extract` writes."""

import json
import random
import re
from pathlib import Path

import pytest

from deployments.jobs.score.statistics import (
    RatedValue,
    cross_validated_threshold,
    rows_needed,
    sign_test,
)
from deployments.jobs.tables import write_table


def write_run(name, rows, prefix=""):
    """Each row maps a field to its value and confidence, and may have an `id` and an `_error`."""
    table = []
    for number, row in enumerate(rows, 1):
        cells = {"id": row.get("id", f"{number:03}"), prefix + "_error": row.get("_error")}
        for field in sorted(row.keys() - {"id", "_error"}):
            cells[prefix + field], cells[f"{prefix}{field}.confidence"] = row[field]
        table.append(cells)
    write_table(Path(name), list(table[0]), table, {})


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("prefix", ["", "extracted."])
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_each_fields_accuracy_and_its_most_confident_misses(strictserve, name, prefix):
    rows = [
        {"shop": ("Acme, Ltd.", 0.9), "total": (12, 0.9), "note": ("a", 1.0)},
        {"shop": ("Bolt", 0.2), "total": (-5, 0.9), "note": ("a", 1.0)},
        {"shop": ("=\x1b[2J", 0.8), "total": (None, 0.9), "note": ("a", 1.0)},
        {"shop": (None, None), "total": (None, None), "note": (None, None), "_error": "It failed."},
    ]
    write_run(name, rows, prefix)
    Path("expected.csv").write_text(
        "Total;id;shop\n;004;\n;003;Cog\n5;002;Dyn\n12.00;001;ACME LTD\n1;9;x\n"
    )
    status, said = strictserve("score", name, "expected.csv")
    assert status == 0 and words(said) == [
        "field right accuracy",
        "shop 1 of 4 25.0%",
        "total 2 of 4 50.0%",
        "all values 3 of 8 37.5%",
        "Rows that failed, and whose values count as wrong: 1.",
        f"Expected rows that {name} lacks: 1, such as 9.",
        "Fields with no expected values: note.",
        "",
        "worst misses row confidence",
        'shop 003 0.80 got "=\\u001b[2J", expected "Cog"',
        'shop 002 0.20 got "Bolt", expected "Dyn"',
        "shop 004 the row failed, expected null",
        "total 002 0.90 got -5, expected 5",
        "total 004 the row failed, expected null",
        "",
        "There are too few rows to find a threshold for at most 5% errors: it takes 65.",
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("given", "expected", "is_right"),
    [
        (1234.5, "$1,234.50", True),
        (12.5, "12,50", True),
        (1250, "12,50", False),
        (1.5, "15", False),
        (7, "007", False),
        ("7", "INV-7", False),
        (True, "TRUE", True),
        (1, True, False),
        ("Müller", "Mu\u0308ller", True),
        ("कि", "का", False),
        ("$", "€", False),
        ([], None, True),
        (0, None, False),
        ([{"a": 1, "b": None}, {"a": 2}], [{"a": 2}, {"a": 1}], True),
        (["a", "a"], ["a", "b"], False),
    ],
)
def test_values_are_compared_by_what_they_say(strictserve, name, given, expected, is_right):
    write_run(name, [{"x": (given, 0.5)}])
    Path("expected.jsonl").write_text(json.dumps({"x": expected}))
    assert words(strictserve("score", name, "expected.jsonl")[1])[1].startswith(
        f"x {is_right:d} of 1"
    )


@pytest.mark.parametrize("date", ["03/04/2025", "45750", "2025-04-04"])
def test_an_expected_date_that_a_spreadsheet_respelled_is_named(strictserve, date):
    write_run("out.csv", [{"day": ("2025-04-03", 0.5)}])
    Path("expected.csv").write_text(f"day\n{date}\n")
    _, said = strictserve("score", "out.csv", "expected.csv")
    assert ("Warning: 'day' holds dates, but row 1 expects" in said) == ("-" not in date)


def test_nested_values_lists_and_exact_text(strictserve):
    write_run("out.csv", [{"seller.name": ("A+", 0.5), "tags": (["a", "b", "x"], 0.5)}])
    Path("expected.jsonl").write_text('{"seller": {"name": "A-"}, "tags": ["b", "a", "c", "d"]}')
    lines = words(strictserve("score", "out.csv", "expected.jsonl")[1])
    assert lines[1:3] == [
        "seller.name 1 of 1 100.0%",
        "tags 0 of 1 0.0% 2 of 4 items found, and 1 wrong ones",
    ]
    assert 'tags row 1 0.50 got ["x"], expected ["c","d"]' in lines
    assert "seller.name 0 of 1 0.0%" in words(
        strictserve("score", "out.csv", "expected.jsonl", "--exact")[1]
    )


@pytest.mark.parametrize(
    ("expected", "flags", "cause"),
    [
        ("x\n1\n", (), "has 2 rows and expected.csv has 1"),
        ("id,x\n1,1\n2,1\n", (), "no row has the same 'id'"),
        ("id,x\n001,1\n001,2\n", (), "two rows of expected.csv have '001'"),
        ("id,y\n001,1\n", (), "has none of the fields ['x']"),
        ("id,x\n001,1\n", ("--key", "file"), "out.csv has no column 'file'"),
        ("id,x\n001,1\n", ("--against", "expected.csv"), "not a table from `strictserve extract`"),
        ("id,x\n001,1\n", ("--max-error", "5"), "not a number from 0 to 1"),
    ],
)
def test_tables_that_cannot_be_paired_are_named(strictserve, expected, flags, cause):
    write_run("out.csv", [{"x": (1, 0.5)}] * 2)
    Path("expected.csv").write_text(expected)
    status, said = strictserve("score", "out.csv", "expected.csv", *flags)
    assert status == 2 and cause in said


def test_the_threshold_keeps_its_error_rate_on_new_values(strictserve):
    """A value is right with the probability that its confidence states, which is uniform."""
    generator = random.Random(0)
    confidences = [round(generator.random(), 4) for _ in range(3000)]
    write_run("out.csv", [{"x": (generator.random() < each, each)} for each in confidences])
    Path("expected.csv").write_text("x\n" + "true\n" * 3000)
    _, said = strictserve("score", "out.csv", "expected.csv", "--max-error", 0.2)
    threshold = float(re.search(r"--min-confidence (\S+)", said)[1])
    passed, wrong = map(
        float, re.search(r"([\d.]+)% of the values pass.* ([\d.]+)% of", said).groups()
    )
    assert 0.6 <= threshold < 0.7  # From 0.6 up, exactly a fifth are wrong.
    assert passed == pytest.approx(100 * (1 - threshold), abs=3) and 14 < wrong <= 20


def test_no_threshold_is_given_if_confidence_does_not_find_the_errors(strictserve):
    write_run("out.csv", [{"x": (number % 2, number / 200)} for number in range(200)])
    Path("expected.csv").write_text("x\n" + "1\n" * 200)
    assert "No confidence threshold" in strictserve("score", "out.csv", "expected.csv")[1]


def test_an_unrated_value_passes_as_it_does_in_extract_and_a_failed_one_does_not(strictserve):
    failed = {"x": (None, None), "_error": "It failed."}
    write_run("out.csv", [{"x": (1, None)}] * 90 + [failed] * 10)
    Path("expected.csv").write_text("x\n" + "1\n" * 100)
    assert "pass (90 of 100), and 0.0%" in strictserve("score", "out.csv", "expected.csv")[1]


def test_a_row_is_judged_by_a_threshold_that_it_did_not_help_to_fit():
    rows = [[RatedValue(0.9, True)]] * 99 + [[RatedValue(0.1, True)]]
    assert cross_validated_threshold(rows, 0.05) == (0.1, 99, 0)


@pytest.mark.parametrize("max_error", [0.01, 0.05, 0.3])
def test_the_rows_needed_are_enough_if_all_are_right_and_no_more_than_that(max_error):
    needed, row = rows_needed(max_error), [RatedValue(0.9, True)]
    assert cross_validated_threshold([row] * needed, max_error).passed == needed
    assert cross_validated_threshold([row] * (needed - 1), max_error).passed < needed - 1


def test_two_runs_are_compared_by_wins_and_losses(strictserve):
    write_run("new.csv", [{"x": (1, 0.5), "y": (int(n >= 2), 0.5)} for n in range(12)])
    write_run(
        "old.parquet", [{"x": (int(n >= 9), 0.5), "y": (int(n != 11), 0.5)} for n in range(12)]
    )
    Path("expected.csv").write_text("x,y\n" + "1,1\n" * 12)
    _, said = strictserve("score", "new.csv", "expected.csv", "--against", "old.parquet")
    assert words(said)[-3:] == [
        "x 9 0 0.0039 new.csv is better",
        "y 1 2 1 could be chance",
        "whole rows 8 0 0.0078 new.csv is better",
    ]


def test_the_sign_test_gives_the_binomials_figures():
    assert [sign_test(*each) for each in ((0, 0), (1, 9), (5, 0))] == [1, 22 / 1024, 1 / 16]
    assert sign_test(5100, 4900) == pytest.approx(0.0466, abs=1e-4)
