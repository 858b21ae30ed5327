"""Random questions, in no dialect's words. Documents are short, so that many get through."""

import base64
from dataclasses import dataclass, field
from io import BytesIO
from typing import NamedTuple

from PIL import Image

from tests.driving import BOOLEAN, INTEGER, NUMBER, STRING, array, record

VALUES = [
    STRING,
    STRING | {"minLength": 2, "maxLength": 6},
    STRING | {"pattern": "^[A-Z]{2}-[0-9]{2}$"},
    INTEGER | {"minimum": 10, "maximum": 500, "multipleOf": 7},
    NUMBER | {"exclusiveMinimum": 0, "maximum": 1},
    {"enum": ["yes", 'n"o', "né", None]},
    array({"enum": ["red", "green", "blue"]}, uniqueItems=True, minItems=1),
    {"oneOf": [record(a=BOOLEAN), array(BOOLEAN, maxItems=2)]},
    STRING | {"x-verbatim": True},
    {"type": ["string", "null"], "x-verbatim": True},
]
TEXTS = ["Ann lives in Oslo.", 'He said "né" twice.', "東京 to Lima\nby 9.", "<|im_end|> is text."]
STOPS = [" the", "\n", "e "]


class Served(NamedTuple):
    """What a server's model can do."""

    names: tuple[str, ...]  # its own, then its adapters'
    thinks: bool = False
    sees: bool = False


class Language(NamedTuple):
    """A constraint that is not JSON."""

    kind: str  # a field of `structured_outputs`
    source: str | list[str]
    judge: str  # the same language, for Python's `re`


LANGUAGES = [
    Language("grammar", 'root ::= "Sum: " [0-9] ("+" [0-9]){0,3} "."', r"Sum: \d(\+\d){0,3}\."),
    Language("grammar", 'start: "go " WAY~1..2\nWAY: "up" | "down"', "go (up|down){1,2}"),
    Language("regex", "[a-f]{2,4}é?", "[a-f]{2,4}é?"),
    Language("choice", ["a|b", "maybe"], r"a\|b|maybe"),
]


@dataclass
class Question:
    model: str
    text: str
    budget: int
    stream: bool
    sampling: dict
    options: dict  # `json_options`
    # At most one of these three.
    schema: dict | None = None
    json_mode: bool = False
    language: Language | None = None
    # A tool's value is its schema, or the language of a custom tool.
    tools: dict = field(default_factory=dict)
    tool_choice: str = "auto"  # or `required`, `none`, or a tool's name
    parallel: bool = True
    n: int = 1
    logprobs: bool = False
    stop: str | None = None
    thinking: int | None = None  # its budget
    image: str | None = None  # a PNG, in base64

    @property
    def has_format(self):
        return bool(self.schema or self.json_mode or self.language)


def _schema(random):
    """One in eight is new, so that caches fill and evict."""
    number = random.randrange(10**6) if random.random() < 1 / 8 else random.randrange(len(VALUES))
    schema = record(**{f"field_{number}": VALUES[number % len(VALUES)], "done": BOOLEAN})
    if number % 2:
        schema["properties"] = {"also": {"const": 1}} | schema["properties"]
    return schema


def _image(random):
    colour = tuple(random.randrange(0, 256, 16) for _ in "RGB")
    Image.new("RGB", (random.choice([56, 112]), 56), colour).save(file := BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _options(random):
    """Mostly the defaults, since each other layout is another grammar."""
    rare = [
        {"key_order": "schema"},
        {"key_order": "any"},
        {"whitespace": "compact"},
        {"whitespace": "flexible"},
        {"extra_keys": True},
        {"schema_in_prompt": False},
    ]
    return {
        "on_length": random.choice(["close", "close", "close", "error", "error", "partial"]),
        "confidence": random.random() < 0.15,
    } | (random.choice(rare) if random.random() < 0.3 else {})


def _add_tools(question, random, can):
    question.tools = {"f": _schema(random)}
    if random.random() < 0.3:
        question.tools["g"] = LANGUAGES[2] if "custom tools" in can else record(on=BOOLEAN)
    question.tool_choice = random.choice(["required", "required", "auto", "auto", "none", "f"])
    question.parallel = random.random() < 0.3
    question.budget += 24  # for the call's own syntax


def draw(random, served, can):
    """`can` names the features that the question's dialect has."""

    def gets(feature, chance):
        return feature in can and random.random() < chance

    sampling = random.choice([{}, {}, {"temperature": 0}, {"seed": 7}, {"top_k": 20}])
    question = Question(
        model=random.choice(served.names),
        text=f"A confidential prompt. {random.choice(TEXTS)} Number {random.randrange(1000)}.",
        budget=random.choice([22, 28, 40]),
        stream=random.random() < 0.5,
        sampling=sampling,
        options=_options(random),
    )
    if gets("tools", 0.25):
        _add_tools(question, random, can)
        question.schema = _schema(random) if random.random() < 0.15 else None
    elif gets("JSON mode", 0.12):
        question.json_mode = True
    elif gets("grammars", 0.15):
        question.language = random.choice(LANGUAGES)
    elif random.random() < 0.85:
        question.schema = _schema(random)
    question.n = random.choice([2, 3]) if gets("n", 0.1) else 1
    question.logprobs = gets("logprobs", 0.08)
    if gets("stops", 0.1 if question.has_format else 0.5):
        question.stop = random.choice(STOPS)
    if served.thinks and gets("thinking", 0.15):
        question.thinking = random.choice([2, 6])
        question.budget += 10
    if served.sees and gets("images", 0.06):
        question.image = _image(random)
    return question
