"""A mask from the table of states equals the one that is computed afresh, whatever came before."""

import gc
import json
from random import Random
from threading import Thread

import numpy as np
import pytest

from deployments.replica.families import FAMILIES
from processors import Constraint, MatchError, SchemaError, compile_object, compile_schema
from processors.compile import calls_grammar, regex_grammar, rules_grammar
from processors.grammars.frontend import rules_of
from processors.masking import table
from processors.masking.token_mask import MaskPool
from processors.notation.calls import written_as
from processors.notation.matcher import constraint_for
from processors.schema.source.client_schema import ClientSchema
from processors.tokens import bitmask
from tests.deployments.replica.scripted import marked_vocabulary
from tests.driving import BOOLEAN, INTEGER, STRING, array, record
from tests.processors.guarded_schemas import guarded_schema
from tests.processors.multi_step import multi_step_vocabulary

PERSON = record(name=STRING, tags=array(STRING | {"maxLength": 3}), age=INTEGER, ok=BOOLEAN)
ARGUMENTS = record(
    text=STRING,
    either={"type": ["string", "integer"]},
    letters=array({"enum": ["a", "ab"]}, uniqueItems=True),
)


class Uncached:
    """One backend that is fed every token, with no table before it."""

    def __init__(self, constraint, source):
        self._vocabulary, self._source = constraint.vocabulary, source
        self._backend, self._position, self._run = constraint.new_backend(), source.start(), ()

    def view(self):
        status, mask = self._backend.status(), np.zeros(self._vocabulary.mask_words, np.uint32)
        self._run = self._run or status.forced
        if self._run:
            bitmask.allow(mask, self._run[:1])
        else:
            self._backend.fill(mask)
        self._source.narrow(self._position, mask)
        is_whole = status.is_whole and self._source.may_end(self._position)
        return mask.tobytes(), self._run, is_whole, status.is_over

    def advance(self, token):
        self._run = self._run[1:]
        self._backend.consume([token])
        self._position, text = self._source.advance(self._position, token)
        if self._backend.status().is_over:
            text += self._source.finish(self._position)[1]
        return text


def view(matcher):
    mask = np.empty(matcher.constraint.vocabulary.mask_words, np.uint32)
    matcher.fill(mask)
    return mask.tobytes(), matcher.forced(), matcher.is_whole, matcher.is_over


def _punctuation(vocabulary):
    return vocabulary.where(lambda text: any(byte in text for byte in b"\"',]}<\n "))


def draw(random, matcher):
    """Mostly from a few tokens, so that walks meet in the same states by different paths."""
    vocabulary, mask = matcher.constraint.vocabulary, np.frombuffer(view(matcher)[0], np.uint32)
    liked = mask & vocabulary.cached(_punctuation)
    tokens = bitmask.first_tokens(liked if liked.any() and random.random() < 0.5 else mask, 400)
    return random.choice(tokens[:8] if random.random() < 0.6 else tokens)


def check_walks(constraint, walks=8, length=40):
    """Each step first follows some drafts and goes back. Returns the last matcher."""
    ends = constraint.vocabulary.end_tokens
    for random in map(Random, range(walks)):
        matcher = constraint.start(lone_brackets=False)
        uncached, tokens = Uncached(constraint, matcher._source), []
        while len(tokens) < length and not matcher.is_over:
            restore = matcher.checkpoint()
            for _ in range(random.randrange(3)):
                matcher.advance(draw(random, matcher))
            restore()
            assert view(matcher) == uncached.view(), constraint.vocabulary.decode(tokens)
            tokens.append(draw(random, matcher))
            matcher.advance(tokens[-1])
            assert tokens[-1] in ends or matcher.last_json == uncached.advance(tokens[-1])
    return matcher


@pytest.mark.parametrize("whitespace", ["compact", "spaced", "flexible"])
def test_schemas_with_guards(whitespace):
    checked = 0
    for seed in range(25):
        random = Random(f"{seed} {whitespace}")
        options = {"key_order": random.choice(["auto", "any"]), "whitespace": whitespace}
        try:
            constraint = compile_schema(guarded_schema(random), multi_step_vocabulary(), **options)
        except SchemaError:
            continue
        checked += bool(check_walks(constraint, walks=6, length=20))
    assert checked > 15


@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
def test_a_record_and_json_mode_on_a_real_vocabulary(vocabulary, whitespace):
    check_walks(compile_schema(PERSON, vocabulary, whitespace=whitespace), walks=20)
    check_walks(compile_object(vocabulary, whitespace=whitespace), walks=20)


def test_a_regex_and_a_grammar_that_the_parser_knows_nothing_of(vocabulary):
    check_walks(Constraint(regex_grammar(r"(ab|a c){1,5}-\d{2}"), vocabulary))
    nested = rules_of('root ::= "(" root ")" | "a" | "[" root "," root "]"', "gbnf")
    check_walks(Constraint(rules_grammar(nested), vocabulary), walks=20)


@pytest.mark.parametrize(
    "family", ["qwen3_coder", "glm47", "deepseek_v32", "harmony", "gemma4", "kimi_k2", "lfm2"]
)
def test_calls_in_a_notation(family):
    calls = calls_grammar(
        [ClientSchema(json.dumps(ARGUMENTS), "f")], "spaced", False, is_parallel=True
    )
    grammar = written_as(calls, FAMILIES[family].form)
    check_walks(constraint_for(grammar, marked_vocabulary()), walks=6, length=70)


def test_eviction_changes_no_mask_and_bounds_a_table(vocabulary, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 20_000)
    monkeypatch.setattr(table, "CHECK_EVERY_BYTES", 0)
    assert 0 <= check_walks(compile_schema(PERSON, vocabulary))._table.size_bytes <= 20_000


def test_all_tables_together_are_bounded_and_the_largest_goes_first(vocabulary, monkeypatch):
    monkeypatch.setattr(table, "MAX_TOTAL_BYTES", 400_000)
    monkeypatch.setattr(table, "CHECK_EVERY_BYTES", 10_000)
    monkeypatch.setattr(table, "_evictor", table._Evictor())
    small = check_walks(compile_schema(record(ok=BOOLEAN), vocabulary))._table
    size = small.size_bytes
    large = [check_walks(compile_object(vocabulary))._table for _ in range(4)]
    assert small.size_bytes == size
    assert sum(each.size_bytes for each in large) < 400_000 + 4 * 20_000


def follow(constraint, text):
    matcher = constraint.start()
    for token in constraint.vocabulary.encode(text):
        assert matcher.mask().allows(token)
        matcher.advance(token)
    return matcher


def test_a_known_path_needs_no_backend_whatever_its_strings(vocabulary):
    constraint = compile_schema(record(name=STRING, age=INTEGER), vocabulary)
    follow(constraint, '{"name": "Ann Lee", "age": 31}')
    constraint.new_backend = None
    assert follow(constraint, '{"name": "Bo from the café", "age": 45}').is_over


def test_a_refused_token_leaves_nothing_in_the_table(vocabulary):
    constraint = compile_schema(record(age=INTEGER), vocabulary)
    for token in (*vocabulary.encode("x"), *vocabulary.end_tokens, -1, vocabulary.size) * 2:
        with pytest.raises(MatchError):
            follow(constraint, '{"age":').advance(token)
    assert follow(constraint, '{"age": 3}').is_over


def test_equal_masks_are_one_object_for_as_long_as_a_table_holds_it(vocabulary):
    schemas = [record(**{key: {"enum": ["quince", "zebra"]}}) for key in "ab"]
    first, second = (
        follow(compile_schema(schema, vocabulary), f'{{"{key}": "')
        for key, schema in zip("ab", schemas, strict=True)
    )
    assert first.mask() is second.mask()
    bits = first.mask().bits.tobytes()
    del first, second
    gc.collect()
    assert bits not in vocabulary.cached(MaskPool)._by_bits


def test_threads_may_share_a_table_that_is_being_evicted(vocabulary, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 50_000)
    monkeypatch.setattr(table, "CHECK_EVERY_BYTES", 0)
    constraint, finished = compile_schema(PERSON, vocabulary), []
    threads = [Thread(target=lambda: finished.append(check_walks(constraint))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 3
