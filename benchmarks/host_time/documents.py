"""Builds the replies that the scripted model writes. All engines are given the same tokens."""

import json
import pickle
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import xgrammar

from benchmarks.common import CORPUS, read_cases
from benchmarks.workloads import (
    CITIES,
    FAULTS,
    GOODS,
    JOBS,
    NAMES,
    STRING,
    WORKLOADS,
    order,
    order_schema,
    record,
)
from deployments.protocol.requests import Chat
from deployments.replica.families import FAMILIES
from deployments.replica.input.output_structures import answer_structure
from processors import Constraint, MatchError, SchemaError, Vocabulary
from processors.alteration.conflicts import ruled_nodes
from processors.compile import calls_grammar, object_grammar, schema_grammar
from processors.notation.calls import written_as
from processors.notation.matcher import constraint_for
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import OutputStructure, document_structure
from processors.schema.source.client_schema import ClientSchema
from processors.verbatim.binding import Binding, bind

DOCUMENTS_PER_WORKLOAD = 600
CORPUS_SCHEMAS = 40
GRAMMAR_PLACEHOLDER = "grammar"  # A document's structure has this in place of a grammar's handle.
FAMILY = FAMILIES["qwen3_coder"]
FILLER = " ".join(f"The {good} {fault}." for good in GOODS for fault in FAULTS)


class Document(NamedTuple):
    tokens: list[int]
    forced_start: tuple[int, ...]  # the first tokens, which are forced
    structure: OutputStructure
    grammar: bytes  # our grammar, pickled
    stock_params: dict[str, Any]  # the arguments of vLLM's `StructuredOutputsParams`
    binding: Binding | None = None  # the request's text, for `x-verbatim`


def _sentences(random: Random, count: int) -> str:
    return " ".join(f"The {random.choice(GOODS)} {random.choice(FAULTS)}." for _ in range(count))


def _value(schema: dict[str, Any], random: Random, key: str = "") -> Any:
    """A plausible value for one of the serving workloads' schemas."""
    if "enum" in schema:
        return random.choice(schema["enum"])
    match schema["type"]:
        case "object":
            return {name: _value(each, random, name) for name, each in schema["properties"].items()}
        case "array":
            return [_value(schema["items"], random) for _ in range(random.randint(2, 4))]
        case "string" if key in ("title", "summary"):
            return _sentences(random, 1 if key == "title" else 7)
        case "string":
            return random.choice(NAMES + CITIES + JOBS + GOODS)
    return random.randrange(100) if schema["type"] == "integer" else random.random() < 0.5


class Documents:
    def __init__(self, vocabulary: Vocabulary, tokenizer: Any) -> None:
        self._vocabulary, self._random = vocabulary, Random(0)
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocabulary.size)
        self._stock_compiler = xgrammar.GrammarCompiler(info, max_threads=1)
        self.workloads: dict[str, Callable[[], list[Document]]] = {
            **{each.name: partial(self._generated, each.schema) for each in WORKLOADS},
            "corpus schemas": self._corpus,
            "json_object": self._objects,
            "json_object, new keys": self._objects_with_new_keys,
            "calls in a notation": self._calls,
            "x-verbatim": self._verbatim,
            "drafts": self._orders,
        }

    def _generated(self, schema: dict[str, Any]) -> list[Document]:
        return self._for_schema(
            schema, [_value(schema, self._random) for _ in range(DOCUMENTS_PER_WORKLOAD)]
        )

    def _orders(self) -> list[Document]:
        values = [order(self._random) for _ in range(DOCUMENTS_PER_WORKLOAD)]
        return self._for_schema(order_schema(False), values)

    def _corpus(self) -> list[Document]:
        chosen = islice(self._accepted_by_both(), CORPUS_SCHEMAS)
        return [document for documents in chosen for document in documents]

    def _accepted_by_both(self) -> Iterator[list[Document]]:
        """The documents of each corpus schema that both engines accept.

        Schemas with `maxLength` are left out, because xgrammar is slow to compile them.
        """
        for schema, values in self._cases:
            text = json.dumps(schema)
            if not values or len(text) > 3000 or "maxLength" in text:
                continue
            try:
                documents = self._for_schema(schema, values)
                compiled = self._stock_compiler.compile_json_schema(text)
            except (SchemaError, MatchError, RuntimeError):
                continue
            end = self._vocabulary.end_tokens[0]
            if all(
                all(map(xgrammar.GrammarMatcher(compiled).accept_token, [*each.tokens, end]))
                for each in documents
            ):
                yield documents

    @cached_property
    def _cases(self) -> list[tuple[Any, list[Any]]]:
        cases = read_cases(CORPUS / "real-schemas.jsonl.xz")
        Random(0).shuffle(cases)

        def objects(case: dict[str, Any]) -> list[Any]:
            valid = (each["data"] for each in case["tests"] if each["valid"])
            return [v for v in valid if isinstance(v, dict) and 100 < len(json.dumps(v)) < 1500]

        return [(case["schema"], objects(case)) for case in cases]

    def _objects(self) -> list[Document]:
        return self._any_objects([order(self._random) for _ in range(DOCUMENTS_PER_WORKLOAD)])

    def _objects_with_new_keys(self) -> list[Document]:
        """One instance of each corpus schema, so that no two replies share their keys."""
        return self._any_objects(
            [values[0] for _, values in self._cases if values][:DOCUMENTS_PER_WORKLOAD]
        )

    def _any_objects(self, values: list[Any]) -> list[Document]:
        constraint = Constraint(object_grammar("spaced"), self._vocabulary)
        return self._for_values(constraint, {"json_object": True}, values)

    def _calls(self) -> list[Document]:
        schema = record(path=STRING, content=STRING, mode={"type": "integer"})
        calls = calls_grammar([ClientSchema(json.dumps(schema), "write")], "spaced", False)
        constraint = constraint_for(written_as(calls, FAMILY.form), self._vocabulary)
        structure = answer_structure(
            Chat([], [{}], "required", False), FAMILY, None, GRAMMAR_PLACEHOLDER
        )
        tag = {
            "type": "tag",
            "begin": "<tool_call>\n<function=write>\n",
            "content": {"type": "json_schema", "json_schema": schema, "style": "qwen_xml"},
            "end": "\n</function>\n</tool_call>",
        }
        stock_params = {"structural_tag": json.dumps({"type": "structural_tag", "format": tag})}
        pickled, documents = pickle.dumps(constraint.grammar), []
        for number in range(DOCUMENTS_PER_WORKLOAD):
            content = "\n".join(_sentences(self._random, 2) for _ in range(4))
            arguments = {"path": f"notes/{number}.txt", "content": content, "mode": number}
            text = FAMILY.written([("write", json.dumps(arguments))])
            tokens, forced_start = self._tokenize(structure, constraint, text)
            documents.append(Document(tokens, forced_start, structure, pickled, stock_params))
        return documents

    def _verbatim(self) -> list[Document]:
        """Stock vLLM ignores `x-verbatim`, so it does less work here than we do."""
        schema, random = json.loads(json.dumps(WORKLOADS[0].schema)), self._random
        for name in ("full_name", "occupation", "city"):
            schema["properties"][name]["x-verbatim"] = True
        base, documents = self._compiled(schema), []
        structure, pickled = document_structure(GRAMMAR_PLACEHOLDER), pickle.dumps(base.grammar)
        for _ in range(DOCUMENTS_PER_WORKLOAD // 4):
            case = WORKLOADS[0].case(random)
            binding = bind(base.grammar, [f"{FILLER}\n{case.prompt}"])
            tokens, forced_start = self._tokenize(
                structure, base.bound_to(binding), json.dumps(case.answer)
            )
            stock_params = {"json": json.dumps(WORKLOADS[0].schema)}
            documents.append(
                Document(tokens, forced_start, structure, pickled, stock_params, binding)
            )
        return documents

    def _compiled(self, schema: Any) -> Constraint:
        grammar = schema_grammar(ClientSchema(json.dumps(schema)), "spaced", extra_keys=False)
        return Constraint(grammar, self._vocabulary)

    def _for_schema(self, schema: Any, values: list[Any]) -> list[Document]:
        return self._for_values(self._compiled(schema), {"json": json.dumps(schema)}, values)

    def _for_values(
        self, constraint: Constraint, stock_params: dict[str, Any], values: list[Any]
    ) -> list[Document]:
        structure, pickled = (
            document_structure(GRAMMAR_PLACEHOLDER),
            pickle.dumps(constraint.grammar),
        )
        texts = (json.dumps(value, ensure_ascii=False) for value in values)
        tokenized = (self._tokenize(structure, constraint, text) for text in texts)
        return [Document(*each, structure, pickled, stock_params) for each in tokenized]

    def _tokenize(
        self, structure: OutputStructure, constraint: Constraint, text: str
    ) -> tuple[list[int], tuple[int, ...]]:
        """Returns `text` in the longest tokens that our masks allow, and its forced start."""
        vocabulary, rest = self._vocabulary, text.encode()
        is_watched = ruled_nodes(constraint.grammar).has_any_rule
        matcher = ReplyMatcher(
            structure, {GRAMMAR_PLACEHOLDER: constraint}, vocabulary, watches_rules=is_watched
        )
        tokens: list[int] = []
        forced_start = None
        while rest:
            forced = matcher.forced()
            if forced_start is None and not forced:
                forced_start = tuple(tokens)
            fitting = forced[:1] or list(filter(matcher.mask().allows, vocabulary.prefixes(rest)))
            if not fitting or not rest.startswith(vocabulary.text(fitting[-1])):
                raise MatchError("the masks do not allow this spelling")
            tokens.append(fitting[-1])
            rest = rest.removeprefix(vocabulary.text(tokens[-1]))
            matcher.advance(tokens[-1])
        if forced_start is None:
            raise MatchError("the schema leaves nothing to the model")
        return tokens, forced_start
