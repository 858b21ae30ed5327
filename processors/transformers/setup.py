"""Makes a logits processor from a schema and a tokenizer. Torch is not imported until then."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from processors.alteration.conflicts import ruled_nodes
from processors.constraint import compile_schema
from processors.errors import DocumentError
from processors.schema import final_check
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.envelopes import refuse_wrapper
from processors.schema.source.schema_text import serialise
from processors.tokens.vocabulary import Vocabulary
from processors.transformers.conflict_log import ConflictLog
from processors.verbatim.binding import bind

if TYPE_CHECKING:
    from processors.transformers.processor import SchemaLogitsProcessor


def logits_processor(
    schema: Any,
    tokenizer: Any,
    *,
    budget: int | None = None,
    end_tokens: int | Iterable[int] | None = None,
    texts: str | Sequence[str] | None = None,
    extra_keys: bool = False,
    whitespace: Whitespace = "spaced",
    key_order: KeyOrder = "auto",
    on_altered: Literal["error", "accept"] = "error",
) -> "SchemaLogitsProcessor":
    """Returns a processor that makes transformers' `generate` write JSON that fits `schema`.

    `schema` is a JSON Schema, its text, a pydantic class, or another type that pydantic knows.
    With a `budget`, which is the call's `max_new_tokens`, every document ends within it.
    `end_tokens` default to the tokenizer's and those of the model's generation config.
    `x-verbatim` strings are pieces of `texts`. With `on_altered="accept"`, `parse` returns a value
    that a rule has bent. The other options are those of `compile_schema`.

    Raises SchemaError if the schema cannot be used, and BudgetError if no document fits the budget.
    """
    from processors.transformers.processor import SchemaLogitsProcessor

    if whitespace not in get_args(Whitespace):
        raise ValueError(f"whitespace must be one of {get_args(Whitespace)}, not {whitespace!r}")
    if on_altered not in ("error", "accept"):
        raise ValueError(f"on_altered must be 'error' or 'accept', not {on_altered!r}")
    adapter = _pydantic_adapter(schema)
    schema = adapter.json_schema() if adapter else schema
    text = schema if isinstance(schema, str) else serialise(schema)
    refuse_wrapper(text)
    source = ClientSchema(text)
    constraint = compile_schema(
        json.loads(text),
        _vocabulary_for(tokenizer, end_tokens),
        extra_keys=extra_keys,
        whitespace=whitespace,
        key_order=key_order,
    )
    texts = [texts] if isinstance(texts, str) else texts
    if constraint.grammar.verbatim:
        if texts is None or budget is not None:
            raise ValueError("a schema with x-verbatim needs texts to copy from, and no budget")
        constraint = constraint.bound_to(bind(constraint.grammar, texts))
    new_matcher = partial(constraint.start, budget, lone_brackets=False)
    watches_rules = on_altered == "error" and ruled_nodes(constraint.grammar).has_any_rule
    conflict_log = ConflictLog(json.loads(text), constraint) if watches_rules else None
    return SchemaLogitsProcessor(new_matcher, partial(_parse, source, adapter, texts), conflict_log)


def _pydantic_adapter(schema: Any) -> TypeAdapter[Any] | None:
    if isinstance(schema, TypeAdapter):
        return schema
    return TypeAdapter(schema) if isinstance(schema, type) or get_origin(schema) else None


def _vocabulary_for(tokenizer: Any, end_tokens: int | Iterable[int] | None) -> Vocabulary:
    from transformers import ProcessorMixin

    if isinstance(tokenizer, ProcessorMixin):  # A multimodal model's processor wraps its tokenizer.
        tokenizer = tokenizer.tokenizer
    ends = _default_end_tokens(tokenizer) if end_tokens is None else _as_list(end_tokens)
    if not ends:
        raise ValueError("no end token is known: pass end_tokens")
    return _cached_vocabulary(tokenizer, len(tokenizer), tuple(dict.fromkeys(ends)))


def _as_list(tokens: int | Iterable[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())


def _default_end_tokens(tokenizer: Any) -> list[int]:
    """Many chat models end a turn with a token that only their generation config names."""
    from transformers import GenerationConfig

    ends = _as_list(tokenizer.eos_token_id)
    with suppress(OSError):  # Not every model has the file.
        config = GenerationConfig.from_pretrained(tokenizer.name_or_path, local_files_only=True)
        ends += _as_list(config.eos_token_id)
    return ends


@lru_cache(maxsize=4)
def _cached_vocabulary(tokenizer: Any, size: int, ends: tuple[int, ...]) -> Vocabulary:
    """A vocabulary is slow to build. `size` is in the key, since a tokenizer can gain tokens."""
    return Vocabulary.from_tokenizer(tokenizer, size, ends)


def _parse(
    source: ClientSchema, adapter: TypeAdapter[Any] | None, texts: Sequence[str] | None, text: str
) -> Any:
    final_check.check_value(final_check.parse(text), source, texts)
    try:
        return adapter.validate_json(text) if adapter else json.loads(text)
    except ValidationError as error:
        raise DocumentError("schema_mismatch", str(error)) from error
