from hypothesis import given
from hypothesis import strategies as st

from deployments.replica.output.stops import StopStrings
from tests.deployments.replica.scripted import play
from tests.driving import STRING, record


@given(st.lists(st.text("abc", max_size=3)), st.text("abc", min_size=1, max_size=4))
def test_text_ends_before_the_stop_however_it_arrives(pieces, stop):
    stops, shown = StopStrings((stop,)), ""
    for piece in pieces:
        shown += "" if stops.has_matched else stops.feed(piece)
    assert shown + stops.flush() == "".join(pieces).partition(stop)[0]


def test_characters_that_span_tokens_come_out_whole(vocabulary):
    assert play(vocabulary, ["語🧭 ok"])[0].text == "語🧭 ok"
    assert play(vocabulary, ["語🧭 ok"], stop=("🧭",))[0].text == "語"


def test_a_stop_token_ends_prose_but_no_document(vocabulary):
    stops = {"stop_token_ids": tuple(vocabulary.encode(" two"))}
    assert play(vocabulary, ["one two three"], **stops)[0].text == "one"
    assert (
        play(vocabulary, ['{"a": "one two"}'], schema=record(a=STRING), **stops)[0].text
        == '{"a": "one two"}'
    )


def test_a_document_that_is_whole_on_its_last_token_finishes_with_stop(vocabulary):
    options = {"wish": ['{"a": "one two"}'], "schema": record(a=STRING)}
    size = len(vocabulary.encode(options["wish"][0]))
    assert play(vocabulary, **options, budget=size)[0].finish.reason == "stop"
    assert play(vocabulary, **options, budget=size - 1)[0].finish.reason == "truncated"
