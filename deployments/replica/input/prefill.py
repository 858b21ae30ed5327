"""Moves a prefill under a format from the prompt to the start of the reply, where it is hidden.

So masks, closing and reports all see one whole document, and the model sees the same tokens as if
they had ended its prompt.
"""

from dataclasses import replace

from deployments.protocol.errors import field_error
from deployments.protocol.requests import Chat, ReplicaRequest
from processors.tokens.vocabulary import Vocabulary

MAX_PREFILL_CHARS = 32_768  # The scheduler follows all of it between two steps.


def split_prefill(
    request: ReplicaRequest, vocabulary: Vocabulary
) -> tuple[ReplicaRequest, tuple[int, ...]]:
    """Returns the request with its last message emptied, and that message's tokens."""
    generation, chat = request.generation, request.generation.prompts
    text = generation.prefill
    if not (text and request.document_key and isinstance(chat, Chat)):
        return request, ()
    if len(text) > MAX_PREFILL_CHARS:
        rule = (
            f"under a format, the assistant's last message may have {MAX_PREFILL_CHARS} characters"
        )
        raise field_error("invalid_value", generation.prompt_param, rule)
    messages = [*chat.messages[:-1], chat.messages[-1] | {"content": ""}]
    emptied = replace(generation, prompts=replace(chat, messages=messages))
    return request._replace(generation=emptied), tuple(vocabulary.tokenize(text.encode()))
