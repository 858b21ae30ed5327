"""The real `generate`, on random weights, which keep to no schema by themselves."""

import json
from dataclasses import dataclass
from typing import Literal

import pytest
import torch
import transformers
from pydantic import BaseModel, Field, field_validator

import strictserve
from benchmarks.servers import SMALL_MODEL
from tests.driving import BOOLEAN, INTEGER, STRING, array, is_valid, record

DIGIT = INTEGER | {"minimum": 0, "maximum": 9}
SCHEMA = record(
    tags=array({"enum": ["red", "green", "blue"]}, uniqueItems=True),
    code=STRING | {"pattern": "^[a-z]{1,4}$"},
    size=DIGIT,
)
PROMPTS = ["Hi", 'A longer prompt, with {"tags": ["red", "green"], "code": "ab", "size": 3} in it']


def tiny_model(width, seed=0):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=width,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.5,
        eos_token_id=2,
        pad_token_id=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def model(tokenizer):
    return tiny_model(len(tokenizer) + 100)  # padded logits


@pytest.fixture
def processor(tokenizer):
    return strictserve.logits_processor(SCHEMA, tokenizer)


@pytest.fixture
def generate(model, tokenizer):
    def run(processor, prompts=PROMPTS, model=model, **options):
        torch.manual_seed(0)
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        options = {"max_new_tokens": 50, "logits_processor": [processor]} | options
        output = model.generate(**inputs, **options)
        return tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], True)

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 3, "top_p": 0.9, "temperature": 0.7},
        {"num_beams": 3, "num_return_sequences": 3},
        {"num_beams": 3, "do_sample": True},
        {"do_sample": True, "min_new_tokens": 45},
        {"do_sample": True, "no_repeat_ngram_size": 1, "repetition_penalty": 1.3},
        {
            "do_sample": True,
            "min_new_tokens": 45,
            "remove_invalid_values": True,
            "temperature": 0.5,
        },
    ],
    ids=lambda options: ",".join(options),
)
def test_every_row_is_valid(generate, processor, options):
    texts = generate(processor, **options)
    assert len(texts) == len(PROMPTS) * options.get("num_return_sequences", 1)
    assert all(is_valid(SCHEMA, text) for text in texts), texts


def test_a_row_is_the_same_alone_and_in_a_padded_batch(generate, processor):
    assert generate(processor) == [generate(processor, [prompt])[0] for prompt in PROMPTS]


def test_padding_that_is_text_follows_a_finished_row(generate, processor, tokenizer):
    texts = generate(processor, do_sample=True, pad_token_id=tokenizer.encode("!")[0])
    assert any(text.endswith("!") for text in texts)
    assert all(is_valid(SCHEMA, text.rstrip("!")) for text in texts)


def test_a_row_that_is_stopped_harms_no_other(generate, processor):
    def stop_the_first(input_ids, scores):
        return torch.tensor([True, False])

    assert generate(processor, stopping_criteria=[stop_the_first])[1] == generate(processor)[1]


def test_beams_find_every_document_of_a_small_schema(generate, tokenizer):
    processor = strictserve.logits_processor(record(ok=BOOLEAN), tokenizer)
    texts = generate(processor, ["Hi"], num_beams=4, num_return_sequences=2)
    assert set(texts) == {'{"ok": true}', '{"ok": false}'}


def test_drafts_change_nothing(generate, processor, model):
    assistant = tiny_model(model.config.vocab_size, seed=1)
    assistant.generation_config.assistant_confidence_threshold = 0
    prompt = PROMPTS[1:]
    plain = generate(processor, prompt)
    assert generate(processor, prompt, assistant_model=assistant) == plain
    assert generate(processor, prompt, prompt_lookup_num_tokens=4) == plain
    assert is_valid(SCHEMA, *generate(processor, prompt, assistant_model=assistant, do_sample=True))


def test_an_assistant_with_another_vocabulary_is_refused(generate, processor, tokenizer):
    others = {"tokenizer": tokenizer, "assistant_tokenizer": tokenizer}
    with pytest.raises(ValueError, match="an assistant model must have the same vocabulary"):
        generate(processor, ["Hi"], assistant_model=tiny_model(len(tokenizer)), **others)


def test_one_processor_serves_call_after_call(generate, processor, tokenizer):
    first = generate(processor, ["Hi"])[0]
    later = ["Hi", "Hi.", "Ho", "Hi", f"Hi{first}\n", "Hi", f"Hi{first}<|im_end|>Again"]
    for prompt in later:
        fresh = strictserve.logits_processor(SCHEMA, tokenizer)
        assert generate(processor, [prompt]) == generate(fresh, [prompt])


def test_a_call_that_was_cut_short_can_be_continued(model, processor, tokenizer):
    ids = prompt = tokenizer("Hi", return_tensors="pt").input_ids
    for tokens in (4, 50):
        ids = model.generate(ids, logits_processor=processor, max_new_tokens=tokens)
    assert is_valid(SCHEMA, tokenizer.decode(ids[0, prompt.shape[1] :], True))


def test_a_pipeline_takes_it(model, processor, tokenizer):
    pipe = transformers.pipeline("text-generation", model, tokenizer=tokenizer)
    replies = pipe(PROMPTS, logits_processor=[processor], max_new_tokens=50, return_full_text=False)
    assert all(is_valid(SCHEMA, reply["generated_text"]) for (reply,) in replies)


def test_a_prompt_may_be_embeddings(model, processor, tokenizer):
    for seed in range(2):
        embeddings = torch.randn(1, 3, 16, generator=torch.manual_seed(seed))
        ids = model.generate(inputs_embeds=embeddings, logits_processor=processor, max_length=50)
        assert is_valid(SCHEMA, tokenizer.decode(ids[0], True))


@pytest.mark.parametrize("options", [{"do_sample": True}, {"num_beams": 2}], ids=str)
def test_documents_end_within_a_budget(generate, tokenizer, options):
    schema = record(story=STRING, words=array(STRING, minItems=2), count=INTEGER)
    processor = strictserve.logits_processor(schema, tokenizer, budget=30)
    assert all(is_valid(schema, text) for text in generate(processor, max_new_tokens=30, **options))
    with pytest.raises(strictserve.BudgetError):
        strictserve.logits_processor(schema, tokenizer, budget=5)


def test_verbatim_strings_are_pieces_of_the_texts(generate, tokenizer):
    schema = record(quote=STRING | {"x-verbatim": True, "minLength": 3})
    text = "The otter sleeps."
    processor = strictserve.logits_processor(schema, tokenizer, texts=text)
    assert all(json.loads(each)["quote"] in text for each in generate(processor, num_beams=2))
    with pytest.raises(strictserve.DocumentError):
        processor.parse('{"quote": "The beaver"}')


class Pet(BaseModel):
    kind: Literal["cat", "dog"]
    legs: int = Field(ge=2, le=4)


@dataclass
class Flag:
    is_up: bool


@pytest.mark.parametrize(
    ("schema", "kind"),
    [(Pet, Pet), (Flag, Flag), (tuple[Pet, bool], tuple), (json.dumps(SCHEMA), dict)],
)
def test_a_type_or_a_text_stands_for_its_schema(generate, tokenizer, schema, kind):
    processor = strictserve.logits_processor(schema, tokenizer)
    assert type(processor.parse(*generate(processor, ["Hi"]))) is kind


def test_parse_is_the_final_check(tokenizer):
    class Twice(BaseModel):
        word: str = Field(json_schema_extra={"pattern": r"^(.+)\1$"})

        @field_validator("word")
        @classmethod
        def is_lower(cls, word):
            assert word.islower()
            return word

    processor = strictserve.logits_processor(Twice, tokenizer)
    assert processor.checked_after == ("/properties/word/pattern",)
    assert processor.parse('{"word": "abab"}').word == "abab"
    for text in ('{"word": "abab', '{"word": "abc"}', '{"word": "ABAB"}'):
        with pytest.raises(strictserve.DocumentError):
            processor.parse(text)


def ends_allowed(processor, tokenizer):
    """After a whole document."""
    ids = tokenizer("Hi", return_tensors="pt").input_ids
    for tokens in (ids, torch.cat([ids, tokenizer("7", return_tensors="pt").input_ids], dim=1)):
        scores = torch.zeros(1, len(tokenizer) - 1)  # fewer logits than tokens
        masked = processor(tokens, scores)
        assert not scores.any()
    return masked[0].isfinite().nonzero().flatten().tolist()


def test_end_tokens_come_from_the_generation_config_or_the_caller(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ends_allowed(strictserve.logits_processor(DIGIT, saved), saved) == [2]
    transformers.GenerationConfig(eos_token_id=[0, 5]).save_pretrained(tmp_path)
    assert ends_allowed(strictserve.logits_processor(DIGIT, saved), saved) == [0, 2, 5]
    assert ends_allowed(strictserve.logits_processor(DIGIT, saved, end_tokens=0), saved) == [0]


def test_a_tokenizer_need_not_come_from_a_folder(tokenizer):
    bare = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer)
    with pytest.raises(ValueError, match="pass end_tokens"):
        strictserve.logits_processor(DIGIT, bare)


@pytest.mark.parametrize(
    ("schema", "options", "error", "cause"),
    [
        ({"name": "a", "schema": SCHEMA}, {}, strictserve.SchemaError, "a response format"),
        (Pet(kind="cat", legs=4), {}, strictserve.SchemaError, "not JSON"),
        ("person.json", {}, strictserve.SchemaError, "not JSON"),
        (SCHEMA, {"whitespace": "wide"}, ValueError, "whitespace must be"),
        (STRING | {"x-verbatim": True}, {}, ValueError, "needs texts"),
    ],
)
def test_a_mistake_is_named(tokenizer, schema, options, error, cause):
    with pytest.raises(error, match=cause):
        strictserve.logits_processor(schema, tokenizer, **options)


def test_real_weights_give_the_right_values(generate, tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype="float32")
    chats = [
        [{"role": "user", "content": f"{fact} Give the name and age as JSON."}]
        for fact in ("Ann is 31.", "Our neighbour Tom is 7 years old.")
    ]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    processor = strictserve.logits_processor(record(name=STRING, age=INTEGER), tokenizer)
    values = [processor.parse(text) for text in generate(processor, prompts, model)]
    assert values == [{"name": "Ann", "age": 31}, {"name": "Tom", "age": 7}]
