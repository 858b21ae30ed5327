"""The replies that the scripted model writes. Both engines are given the same tokens."""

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

GENERATED = 600  # documents of a workload
CORPUS_SCHEMAS = 40
GRAMMAR = "grammar"  # stands for a grammar's handle, in a document's structure
FAMILY = FAMILIES["qwen3_coder"]
FILLER = " ".join(f"The {good} {fault}." for good in GOODS for fault in FAULTS)


class Document(NamedTuple):
    tokens: list[int]
    opening: tuple[int, ...]  # its forced start
    structure: OutputStructure
    grammar: bytes  # ours, pickled
    for_stock: dict[str, Any]  # the arguments of vLLM's `StructuredOutputsParams`
    binding: Binding | None = None  # of its request's text, for `x-verbatim`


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
            "x-verbatim": self._copies,
            "drafts": self._orders,
        }

    def _generated(self, schema: dict[str, Any]) -> list[Document]:
        return self._of_schema(schema, [_value(schema, self._random) for _ in range(GENERATED)])

    def _orders(self) -> list[Document]:
        values = [order(self._random) for _ in range(GENERATED)]
        return self._of_schema(order_schema(False), values)

    def _corpus(self) -> list[Document]:
        chosen = islice(self._shared_with_stock(), CORPUS_SCHEMAS)
        return [document for documents in chosen for document in documents]

    def _shared_with_stock(self) -> Iterator[list[Document]]:
        """Those of each schema that both engines take. xgrammar is slow to compile `maxLength`."""
        for schema, values in self._cases:
            text = json.dumps(schema)
            if not values or len(text) > 3000 or "maxLength" in text:
                continue
            try:
                documents = self._of_schema(schema, values)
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
        return self._any_objects([order(self._random) for _ in range(GENERATED)])

    def _objects_with_new_keys(self) -> list[Document]:
        """One instance of each corpus schema, so that no two replies share their keys."""
        return self._any_objects([values[0] for _, values in self._cases if values][:GENERATED])

    def _any_objects(self, values: list[Any]) -> list[Document]:
        constraint = Constraint(object_grammar("spaced"), self._vocabulary)
        return self._of_values(constraint, {"json_object": True}, values)

    def _calls(self) -> list[Document]:
        schema = record(path=STRING, content=STRING, mode={"type": "integer"})
        calls = calls_grammar([ClientSchema(json.dumps(schema), "write")], "spaced", False)
        constraint = constraint_for(written_as(calls, FAMILY.form), self._vocabulary)
        structure = answer_structure(Chat([], [{}], "required", False), FAMILY, None, GRAMMAR)
        tag = {
            "type": "tag",
            "begin": "<tool_call>\n<function=write>\n",
            "content": {"type": "json_schema", "json_schema": schema, "style": "qwen_xml"},
            "end": "\n</function>\n</tool_call>",
        }
        for_stock = {"structural_tag": json.dumps({"type": "structural_tag", "format": tag})}
        pickled, documents = pickle.dumps(constraint.grammar), []
        for number in range(GENERATED):
            content = "\n".join(_sentences(self._random, 2) for _ in range(4))
            arguments = {"path": f"notes/{number}.txt", "content": content, "mode": number}
            text = FAMILY.written([("write", json.dumps(arguments))])
            tokens, opening = self._spell(structure, constraint, text)
            documents.append(Document(tokens, opening, structure, pickled, for_stock))
        return documents

    def _copies(self) -> list[Document]:
        """Stock ignores the keyword, so it does less work than we do."""
        schema, random = json.loads(json.dumps(WORKLOADS[0].schema)), self._random
        for name in ("full_name", "occupation", "city"):
            schema["properties"][name]["x-verbatim"] = True
        base, documents = self._compiled(schema), []
        structure, pickled = document_structure(GRAMMAR), pickle.dumps(base.grammar)
        for _ in range(GENERATED // 4):
            case = WORKLOADS[0].case(random)
            binding = bind(base.grammar, [f"{FILLER}\n{case.prompt}"])
            tokens, opening = self._spell(structure, base.copying(binding), json.dumps(case.answer))
            for_stock = {"json": json.dumps(WORKLOADS[0].schema)}
            documents.append(Document(tokens, opening, structure, pickled, for_stock, binding))
        return documents

    def _compiled(self, schema: Any) -> Constraint:
        grammar = schema_grammar(ClientSchema(json.dumps(schema)), "spaced", extra_keys=False)
        return Constraint(grammar, self._vocabulary)

    def _of_schema(self, schema: Any, values: list[Any]) -> list[Document]:
        return self._of_values(self._compiled(schema), {"json": json.dumps(schema)}, values)

    def _of_values(
        self, constraint: Constraint, for_stock: dict[str, Any], values: list[Any]
    ) -> list[Document]:
        structure, pickled = document_structure(GRAMMAR), pickle.dumps(constraint.grammar)
        texts = (json.dumps(value, ensure_ascii=False) for value in values)
        spelled = (self._spell(structure, constraint, text) for text in texts)
        return [Document(*each, structure, pickled, for_stock) for each in spelled]

    def _spell(
        self, structure: OutputStructure, constraint: Constraint, text: str
    ) -> tuple[list[int], tuple[int, ...]]:
        """`text` in the longest tokens that our masks allow, and the forced ones that open it."""
        vocabulary, rest = self._vocabulary, text.encode()
        is_watched = ruled_nodes(constraint.grammar).has_any_rule
        matcher = ReplyMatcher(
            structure, {GRAMMAR: constraint}, vocabulary, watches_rules=is_watched
        )
        tokens: list[int] = []
        opening = None
        while rest:
            forced = matcher.forced()
            if opening is None and not forced:
                opening = tuple(tokens)
            fitting = forced[:1] or list(filter(matcher.mask().allows, vocabulary.prefixes(rest)))
            if not fitting or not rest.startswith(vocabulary.text(fitting[-1])):
                raise MatchError("the masks do not allow this spelling")
            tokens.append(fitting[-1])
            rest = rest.removeprefix(vocabulary.text(tokens[-1]))
            matcher.advance(tokens[-1])
        if opening is None:
            raise MatchError("the schema leaves nothing to the model")
        return tokens, opening
