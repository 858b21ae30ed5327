"""Answers the questions of a decision side by side. They share the prefill of its state."""

import asyncio
import json
from dataclasses import replace

from deployments.protocol.events import Decision, Event, Finish, Started
from deployments.protocol.requests import Chat, GenerateRequest, PromptRequest, Question
from deployments.replica.family import Family
from deployments.replica.input.chat.preambles import together
from deployments.replica.labels.weigher import LabelWeigher
from deployments.replica.offload import offload
from processors.tokens.vocabulary import Vocabulary

# The reply is begun for the model, which would otherwise start with a sentence.
ANSWER_START = '{"answer": "'


async def answer_questions(
    generation: GenerateRequest, weigher: LabelWeigher, family: Family, vocabulary: Vocabulary
) -> list[Event]:
    chat = generation.prompts
    assert isinstance(chat, Chat)
    *earlier, state = chat.messages
    head = vocabulary.encode(family.answer_opener + ANSWER_START)

    async def answer(number: int, question: Question) -> tuple[int, Finish]:
        texts = [json.dumps(label, ensure_ascii=False)[1:-1].encode() for label in question.labels]
        paths = await offload(lambda: [tuple(vocabulary.tokenize(text)) for text in texts])
        asked = state | {"content": together(state["content"], question.text)}
        own = replace(
            generation,
            prompts=replace(chat, messages=[*earlier, asked]),
            max_tokens=len(head) + max(map(len, paths)) + 1,
        )
        prompt = await weigher.answering_prompt(PromptRequest(own))
        model = weigher.next_tokens(prompt, head)
        weights = await weigher.weigh(paths, model, head, question=f"\n\n{question.text}")
        finish = Finish(number, "stop", tokens=1, decision=Decision(*weights))
        return len(prompt.input["prompt_token_ids"]) + len(head), finish

    tasks = [asyncio.create_task(answer(*each)) for each in enumerate(generation.questions)]
    try:
        answers = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    started = Started(sum(tokens for tokens, _ in answers), budget=1, schema_in_prompt=False)
    return [started, *(finish for _, finish in answers)]
