"""Pydantic objects from a batch of sentences, with transformers and no server."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import strictserve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Person(BaseModel):
    name: str
    age: int
    city: str


tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")

sentences = ["Ann is 31 and lives in Oslo.", "Kofi, a baker in Accra, is 58 years old."]
chats = [
    [{"role": "user", "content": f"{sentence} Give the name, age and city as JSON."}]
    for sentence in sentences
]
inputs = tokenizer.apply_chat_template(
    chats, add_generation_prompt=True, padding=True, return_tensors="pt"
)

processor = strictserve.logits_processor(Person, tokenizer, budget=60)
output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=60)
for tokens in output[:, inputs.input_ids.shape[1] :]:
    print(repr(processor.parse(tokenizer.decode(tokens, skip_special_tokens=True))))
