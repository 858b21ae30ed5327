"""What a model is told of tools that its template would not show."""

import re

import pytest

from deployments.replica.families import FAMILIES
from deployments.replica.input.chat.preambles import with_tools


@pytest.mark.parametrize("name", FAMILIES)
def test_the_form_of_a_call_holds_no_word_but_the_familys_own(name):
    family, tools = FAMILIES[name], [{"function": {"name": "add_person"}}]
    (message,) = with_tools([{"role": "user", "content": ""}], tools, family)
    listing, _, form = message["content"].partition("filled in:")
    own_words = set(re.findall("[A-Za-z]+", family.written([("1", "{}")])))
    assert "add_person" in listing and set(re.findall("[A-Za-z]+", form)) == own_words
