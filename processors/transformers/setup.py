"""From a schema and a tokenizer to a processor. Torch is not loaded until one is asked for."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from processors.alteration.conflicts import ruled_nodes
from processors.errors import DocumentError
from processors.matcher import compile_schema
from processors.schema import final_check
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema, serialise
from processors.schema.source.envelopes import refuse_wrapper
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
    """Holds what transformers' `generate` writes to `schema`. Raises SchemaError or BudgetError.

    `schema` is a JSON Schema, its text, a pydantic class, or another type that pydantic knows.
    With a `budget`, which is the call's `max_new_tokens`, every document ends within it.
    `end_tokens` default to the tokenizer's and those of the model's generation config.
    `x-verbatim` strings are pieces of `texts`. With `on_altered="accept"`, `parse` returns a value
    that a rule has bent. The other options are those of `compile_schema`.
    """
    from processors.transformers.processor import SchemaLogitsProcessor

    if whitespace not in get_args(Whitespace):
        raise ValueError(f"whitespace must be one of {get_args(Whitespace)}, not {whitespace!r}")
    if on_altered not in ("error", "accept"):
        raise ValueError(f"on_altered must be 'error' or 'accept', not {on_altered!r}")
    adapter = _adapter(schema)
    schema = adapter.json_schema() if adapter else schema
    text = schema if isinstance(schema, str) else serialise(schema)
    refuse_wrapper(text)
    source = ClientSchema(text)
    constraint = compile_schema(
        json.loads(text),
        _vocabulary(tokenizer, end_tokens),
        extra_keys=extra_keys,
        whitespace=whitespace,
        key_order=key_order,
    )
    texts = [texts] if isinstance(texts, str) else texts
    if constraint.grammar.verbatim:
        if texts is None or budget is not None:
            raise ValueError("a schema with x-verbatim needs texts to copy from, and no budget")
        constraint = constraint.copying(bind(constraint.grammar, texts))
    new_matcher = partial(constraint.start, budget, lone_brackets=False)
    watches_rules = on_altered == "error" and ruled_nodes(constraint.grammar).has_any_rule
    conflicts = ConflictLog(json.loads(text), constraint) if watches_rules else None
    return SchemaLogitsProcessor(new_matcher, partial(_parse, source, adapter, texts), conflicts)


def _adapter(schema: Any) -> TypeAdapter[Any] | None:
    if isinstance(schema, TypeAdapter):
        return schema
    return TypeAdapter(schema) if isinstance(schema, type) or get_origin(schema) else None


def _vocabulary(tokenizer: Any, end_tokens: int | Iterable[int] | None) -> Vocabulary:
    from transformers import ProcessorMixin

    if isinstance(tokenizer, ProcessorMixin):  # a multimodal model's
        tokenizer = tokenizer.tokenizer
    ends = _default_ends(tokenizer) if end_tokens is None else _listed(end_tokens)
    if not ends:
        raise ValueError("no end token is known: pass end_tokens")
    return _kept_vocabulary(tokenizer, len(tokenizer), tuple(dict.fromkeys(ends)))


def _listed(tokens: int | Iterable[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())


def _default_ends(tokenizer: Any) -> list[int]:
    """Many chat models end a turn with a token that only their generation config names."""
    from transformers import GenerationConfig

    ends = _listed(tokenizer.eos_token_id)
    with suppress(OSError):  # not every model has the file
        config = GenerationConfig.from_pretrained(tokenizer.name_or_path, local_files_only=True)
        ends += _listed(config.eos_token_id)
    return ends


@lru_cache(maxsize=4)
def _kept_vocabulary(tokenizer: Any, size: int, ends: tuple[int, ...]) -> Vocabulary:
    """It is slow to build. The `size` changes when tokens are added to the tokenizer."""
    return Vocabulary.from_tokenizer(tokenizer, size, ends)


def _parse(
    source: ClientSchema, adapter: TypeAdapter[Any] | None, texts: Sequence[str] | None, text: str
) -> Any:
    final_check.check_value(final_check.parse(text), source, texts)
    try:
        return adapter.validate_json(text) if adapter else json.loads(text)
    except ValidationError as error:
        raise DocumentError("schema_mismatch", str(error)) from error
