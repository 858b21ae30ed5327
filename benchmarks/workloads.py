"""The schemas that the benchmarks use, and generators of varied prompts for them from a seed."""

from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

NAMES = ["Ada Moreau", "Ravi Patel", "Lena Fischer", "Tom Baker", "Mia Rossi", "Omar Haddad"]
CITIES = ["Oslo", "Lisbon", "Denver", "Nairobi", "Osaka", "Lima", "Perth", "Prague"]
JOBS = ["teacher", "nurse", "pilot", "baker", "architect", "chemist", "plumber"]
GOODS = ["kettles", "lamps", "chairs", "towels", "mugs", "pillows", "clocks", "rugs"]
FAULTS = ["arrived broken", "were billed twice", "are a week late", "work very well"]
STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}
INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}


class Case(NamedTuple):
    prompt: str
    answer: dict[str, Any] | None = None  # the right reply, if the prompt has just one


class Workload(NamedTuple):
    name: str
    schema: dict[str, Any]
    case: Callable[[Random], Case]


def record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def response_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def one_of(*values: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


def _person(random: Random) -> Case:
    name, city, job = random.choice(NAMES), random.choice(CITIES), random.choice(JOBS)
    age = random.randrange(21, 70)
    text = f"{name}, {age} years old, works as a {job} and lives in {city}."
    answer = {"full_name": name, "age": age, "occupation": job, "city": city}
    return Case(f"{text}\nExtract this person's details as JSON.", answer)


def _ticket(random: Random) -> Case:
    text = (
        f"Order {random.randrange(100, 999)}: the {random.choice(GOODS)} {random.choice(FAULTS)}."
    )
    return Case(f"{text}\nClassify this support ticket as JSON.")


def _flight(random: Random) -> Case:
    origin, destination = random.sample(CITIES, 2)
    text = f"Find {random.randrange(2, 9)} economy seats from {origin} to {destination}."
    return Case(f"{text}\nGive the arguments of search_flights as JSON.")


def _order(random: Random) -> Case:
    goods = ", ".join(f"{random.randrange(2, 9)} {good}" for good in random.sample(GOODS, 3))
    return Case(f"{random.choice(NAMES)} orders {goods}.\nWrite the order as JSON.")


def _story(random: Random) -> Case:
    subject = (
        f"a {random.choice(JOBS)} in {random.choice(CITIES)} who collects {random.choice(GOODS)}"
    )
    return Case(f"Write a title and a one-sentence summary for a story about {subject}.")


EXTRACTION = Workload(
    "extraction", record(full_name=STRING, age=INTEGER, occupation=STRING, city=STRING), _person
)
CLASSIFICATION = Workload(
    "classification",
    record(
        category=one_of("billing", "shipping", "product_quality", "other"),
        sentiment=one_of("positive", "neutral", "negative"),
        needs_reply=BOOLEAN,
    ),
    _ticket,
)
WORKLOADS = [
    EXTRACTION,
    CLASSIFICATION,
    Workload(
        "function arguments",
        record(
            origin_city=STRING,
            destination_city=STRING,
            passenger_count=INTEGER,
            cabin_class=one_of("economy", "business", "first"),
            direct_only=BOOLEAN,
        ),
        _flight,
    ),
    Workload(
        "nested list",
        record(
            customer=STRING,
            items={
                "type": "array",
                "items": record(product=STRING, quantity=INTEGER),
                "minItems": 1,
                "maxItems": 4,
            },
        ),
        _order,
    ),
    Workload("mostly free text", record(title=STRING, summary=STRING), _story),
]


def order_schema(guarded: bool) -> dict[str, Any]:
    """The schema for timing masks. If `guarded`, it has unique items and free keys."""
    item = record(product=STRING, quantity=INTEGER, state=one_of("packed", "shipped"))
    stock = {"type": "object", "additionalProperties": INTEGER}
    return record(
        customer=STRING,
        tags={"type": "array", "items": STRING} | ({"uniqueItems": True} if guarded else {}),
        stock=stock if guarded else record(**dict.fromkeys(CITIES[:3], INTEGER)),
        items={"type": "array", "items": item},
        note=STRING,
    )


def order(random: Random) -> dict[str, Any]:
    """A random document that is valid for either `order_schema`."""
    return {
        "customer": random.choice(NAMES),
        "tags": random.sample(JOBS, random.randrange(2, 7)),
        "stock": {city: random.randrange(5000) for city in CITIES[:3]},
        "items": [
            {
                "product": good,
                "quantity": random.randrange(100),
                "state": random.choice(["packed", "shipped"]),
            }
            for good in random.sample(GOODS, 3)
        ],
        "note": " ".join(
            f"The {good} {random.choice(FAULTS)}." for good in random.sample(GOODS, 6)
        ),
    }
