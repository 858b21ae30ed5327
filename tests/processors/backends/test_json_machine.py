import json
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processors import compile_object
from processors.backends.json_machine import json_machine
from processors.backends.json_tables import JsonTables
from processors.schema.layout import MAX_DEPTH, MAX_WHITESPACE_CHARS
from processors.tokens import bitmask
from tests.driving import after, passes, sample, strict_loads, text_of

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(10**39), 10**39)
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False, min_value=-1e307, max_value=1e307)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(), values, max_size=3)
STYLES = {"spaced": {}, "compact": {"separators": (",", ":")}, "flexible": {"indent": 2}}


def accepts(whitespace, data):
    machine = json_machine(whitespace)
    end = machine.run(machine.start, data)
    return end is not None and end.state == machine.done


@pytest.mark.parametrize("whitespace", STYLES)
@given(objects, st.booleans())
def test_accepts_what_json_dumps_writes(whitespace, value, ensure_ascii):
    assert accepts(
        whitespace, json.dumps(value, ensure_ascii=ensure_ascii, **STYLES[whitespace]).encode()
    )


@settings(max_examples=600)
@given(objects, st.data())
def test_agrees_with_json_loads_on_damaged_documents(value, data):
    text = bytearray(json.dumps(value, ensure_ascii=False).encode())
    place = data.draw(st.integers(0, len(text)))
    junk = st.binary(max_size=2) | st.sampled_from(
        [b'"', b",", b"}", b"]", b"\\", b"0", b".", b"-", b"\t"]
    )
    text[place : place + data.draw(st.integers(0, 2))] = data.draw(junk)
    try:
        loaded = json.loads(text.decode(), parse_int=str, parse_float=str)
        json.dumps(loaded, ensure_ascii=False).encode()
        is_object = isinstance(loaded, dict) and text == text.strip()
    except ValueError:
        is_object = False
    if accepts("flexible", bytes(text)):
        assert is_object
    elif is_object:  # then only a cap on digits can be the cause
        assert re.search(rb"[\d.]{41}|[eE][+-]?\d{3}", text)


@given(st.integers().map(Random), st.sampled_from(list(STYLES)))
def test_every_random_walk_that_ends_is_json(random, whitespace):
    machine, text = json_machine(whitespace), b""
    configuration = machine.start
    while configuration.state != machine.done:
        pool = b'"}]:,0' if len(text) > 60 else b'"{[\\u'
        byte = bytes([random.choice([*pool * 40, *range(256)])])
        if following := machine.run(configuration, byte):
            configuration, text = following, text + byte
    assert isinstance(json.loads(text.decode()), dict)


@pytest.mark.parametrize(
    "text",
    [
        b"[]",
        b" {}",
        b"{} ",
        b'{"a": 01}',
        b'{"a": 1.}',
        b'{"a": NaN}',
        b'{"a": 1,}',
        b'{"a": "\t"}',
        b'{"a": "\\ud800"}',
        b'{"a": "\xc0\x80"}',
        b'{"a": "\xed\xa0\x80"}',
        b'{"a": [}]',
    ],
)
def test_refuses(text):
    assert not accepts("flexible", text)


def test_bounds_whitespace_digits_and_depth():
    for excess in (0, 1):
        assert accepts("flexible", b"{" + b" " * (MAX_WHITESPACE_CHARS + excess) + b"}") != excess
        assert accepts("spaced", b'{"a": ' + b"7" * (40 + excess) + b"}") != excess
        depth = MAX_DEPTH - 1 + excess
        assert accepts("spaced", b'{"a": ' + b"[" * depth + b"]" * depth + b"}") != excess


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"{",
        b'{"a": [{"b": "x',
        b'{"a": [[1',
        b'{"\xe4\xbd',
        b'{"a": "\\u00',
        b'{"a": ' + b"[" * 62,
    ],
)
def test_tables_agree_with_running_every_token(vocabulary, head):
    tables = vocabulary.cached(JsonTables, "spaced")
    here = tables.machine.run(tables.machine.start, head)
    expected = [bool(text and tables.machine.run(here, text)) for text in vocabulary.tokens]
    assert np.array_equal(bitmask.unpack(tables.mask(here), vocabulary.size), expected)


def test_the_end_token_comes_only_after_the_object(vocabulary):
    constraint = compile_object(vocabulary)
    assert not after(constraint, '{"a": {}').allowed()[list(vocabulary.controls)].any()
    assert tuple(after(constraint, '{"a": {}}').allowed().nonzero()[0]) == vocabulary.end_tokens


def test_a_character_may_span_tokens_and_a_key_may_not_repeat(vocabulary):
    constraint = compile_object(vocabulary)
    assert passes(constraint, '{"🧭": {"🧭": ["語", -1.5e-3]}}')
    assert not passes(constraint, '{"a": 1, "a": 2}')
    assert not passes(constraint, '{"a": 1, "\\u0061": 2}')


@pytest.mark.parametrize("whitespace", STYLES)
@pytest.mark.parametrize("liked", [b'",]}', b"{[", b" \n\t", b"\\\xf0\xe4", b"0123456789"])
def test_hostile_logits_give_an_object(vocabulary, whitespace, liked):
    constraint = compile_object(vocabulary, whitespace=whitespace)
    for seed in range(3):
        tokens, _ = sample(constraint, seed, 60, budget=60, liked=liked)
        assert isinstance(strict_loads(text_of(vocabulary, tokens)), dict)
