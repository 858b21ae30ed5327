"""`parse` refuses a value that a rule has bent. The model's logits follow a script."""

import pickle

import pytest
import torch

import strictserve
from tests.driving import INTEGER, STRING, array, record

AT_MOST_1000 = INTEGER | {"maximum": 1000}
DATE = STRING | {"format": "date"}
SURE, UNSURE = 30.0, 9.0  # the logit of the scripted token, among 49,152 of zero


@pytest.fixture
def generate(tokenizer):
    """Each row wants its script's next token. Once it has left the script, it wants to end."""

    def run(processor, rows, logit=SURE):
        prompts = [prompt for prompt, _ in rows]
        ids = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").input_ids
        start, scripts = ids.shape[1], [tokenizer.encode(f'{{"v": {value}}}') for _, value in rows]
        endings = [tokenizer.eos_token_id, *(tokenizer.encode(each)[0] for each in '"}],1')]
        for _ in range(24):
            scores = torch.zeros(len(rows), len(tokenizer))
            scores[:, endings] = torch.tensor([6.0, 5, 4, 3, 2, 1])
            for row, script in enumerate(scripts):
                output = ids[row, start:].tolist()
                if len(output) < len(script) and script[: len(output)] == output:
                    scores[row, script[len(output)]] = logit
            ids = torch.cat([ids, processor(ids, scores).argmax(-1, keepdim=True)], dim=1)
        outputs = [row[: row.index(tokenizer.eos_token_id)] for row in ids[:, start:].tolist()]
        return tokenizer.batch_decode(outputs)

    return run


@pytest.mark.parametrize(
    ("schema", "prompt", "wanted", "keyword", "meant"),
    [
        (AT_MOST_1000, "Send 2500 to Ann.", "2500", "maximum", "2500"),
        (AT_MOST_1000, "Send 250000 to Ann.", "250000", "maximum", "250000"),
        (AT_MOST_1000, "Add 900 and 800.", "1700", "maximum", "1700"),
        (INTEGER | {"minimum": 0}, "It was -12 degrees.", "-12", "minimum", "-12"),
        (INTEGER, "It weighs 2.75 kg.", "2.75", "type", "2.75"),
        (DATE, "Due 03/14/2024.", '"03/14/2024"', "format", "03/14/2024"),
        (STRING | {"maxLength": 5}, "I am Maximilian.", '"Maximilian"', "maxLength", "Maximilian"),
        (STRING | {"minLength": 5}, "The code is AB1.", '"AB1"', "minLength", "AB1"),
        (
            array(INTEGER, maxItems=2),
            "Ids 11, 12 and 13.",
            "[11, 12, 13]",
            "maxItems",
            "11, 12, 13",
        ),
        (array(INTEGER, minItems=2), "The id is 11.", "[11]", "minItems", "[11]"),
    ],
)
def test_a_bent_value_is_refused(tokenizer, generate, schema, prompt, wanted, keyword, meant):
    processor = strictserve.logits_processor(record(v=schema), tokenizer)
    (text,) = generate(processor, [(prompt, wanted)])
    with pytest.raises(strictserve.AlteredValueError) as raised:
        processor.parse(text)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.reason, error.pointer, error.keyword) == ("value_altered", "/v", keyword)
    assert error.meant.rstrip("}") == meant


@pytest.mark.parametrize(
    ("schema", "prompt", "wanted", "logit"),
    [
        (AT_MOST_1000, "Send 250 to Ann.", "250", SURE),
        (AT_MOST_1000, "Pick a number.", "2500", UNSURE),
        (DATE, "Invent a date.", '"03/14/2024"', UNSURE),
        (array(INTEGER, maxItems=2), "Pick some numbers.", "[11, 12, 13]", SURE),
        (INTEGER, "It weighs 2.0 kg.", "2.0", SURE),
    ],
)
def test_other_values_pass(tokenizer, generate, schema, prompt, wanted, logit):
    processor = strictserve.logits_processor(record(v=schema), tokenizer)
    (text,) = generate(processor, [(prompt, wanted)], logit)
    assert "v" in processor.parse(text)


def test_a_long_start_shows_the_meant_value_even_if_the_model_was_unsure(tokenizer, generate):
    processor = strictserve.logits_processor(record(v=STRING | {"maxLength": 9}), tokenizer)
    (text,) = generate(processor, [("Ask Mr Wolstenholme.", '"Wolstenholme"')], UNSURE)
    with pytest.raises(strictserve.AlteredValueError, match="Wolstenholme"):
        processor.parse(text)


def test_a_bent_value_can_be_accepted(tokenizer, generate):
    processor = strictserve.logits_processor(record(v=AT_MOST_1000), tokenizer, on_altered="accept")
    assert processor.parse(*generate(processor, [("Send 2500.", "2500")])) == {"v": 250}


def test_each_document_is_judged_by_its_own_row_and_call(tokenizer, generate):
    processor = strictserve.logits_processor(record(v=AT_MOST_1000), tokenizer)
    bent, sound = generate(processor, [("Send 2500.", "2500"), ("Send 25, not 2500.", "25")])
    assert processor.parse(sound) == {"v": 25}
    generate(processor, [("Pay 7.", "7")])
    with pytest.raises(strictserve.AlteredValueError):
        processor.parse(bent)
    assert processor.parse(*generate(processor, [("Pay 250.", "250")])) == {"v": 250}
