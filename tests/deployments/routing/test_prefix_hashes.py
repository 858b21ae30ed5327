import subprocess
import sys

import pytest

from deployments.protocol.content import Image
from deployments.routing.prefix_hashes import prefix_hashes
from tests.deployments.routing.fleet import request

LONG = "A long text. " * 50


def hashes(*texts, **fields):
    return [prefix.hash for prefix in prefix_hashes(request(*texts, **fields))]


def test_a_short_chat_has_no_hash():
    assert hashes("Hi.", "Hello.", "Bye.", system="Be kind.") == []


def test_later_turns_add_hashes_and_change_none():
    turns = [f"{turn} {LONG}" for turn in range(61)]
    prefixes = [hashes(*turns[:count], system=LONG, schema="s") for count in (1, 5, 15, 61)]
    assert [len(each) for each in prefixes] == [3, 4, 5, 6]
    assert all(prefixes[-1][: len(each)] == each for each in prefixes)


def test_conversations_share_the_hashes_of_their_system_prompt():
    one, other = (hashes(name + LONG, system=LONG * 4) for name in "ab")
    assert one[:2] == other[:2] and one[2] != other[2]


def test_a_salt_keeps_the_grammars_hash_and_changes_the_prompts():
    one, other = (hashes(LONG, schema="s", salt=salt) for salt in "ab")
    assert set(one) & set(other) == {one[0]} == set(hashes(schema="s"))


def test_a_salt_alone_ties_no_request_to_a_replica():
    assert hashes("Hi.", salt="a") == []


def test_an_adapter_changes_every_hash():
    assert not set(hashes(LONG, schema="s")) & set(hashes(LONG, schema="s", adapter="a"))


@pytest.mark.parametrize(
    "asking",
    [
        lambda mark: hashes(prompt=f"{mark} \ud800 {LONG}"),
        lambda mark: hashes(prompt=[mark, 10**30] * 100),
        lambda mark: hashes(["What is this?", Image(bytes([mark]) * 600, "")]),
    ],
)
def test_every_kind_of_prompt_has_hashes(asking):
    assert asking(1) == asking(1) != asking(2)


def test_another_process_finds_the_same_hashes():
    code = (
        "from deployments.protocol.requests import *;"
        "from deployments.routing.prefix_hashes import prefix_hashes;"
        "generation = GenerateRequest([[7] * 200], Sampling(), 1, None, False, '', '');"
        "request = ReplicaRequest(generation, '', '', 's', None);"
        "print([prefix.hash for prefix in prefix_hashes(request)])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == str(hashes(prompt=[7] * 200, schema="s"))
