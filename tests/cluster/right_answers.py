"""Questions that the default CPU model can answer, and that masks or closing could spoil."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tests.driving import INTEGER, NUMBER, STRING, array, record
from tests.live.asking import shaped, tool

CLOSE, CONFIDENCE = (
    {"json_options": each} for each in ({"on_length": "close"}, {"confidence": True})
)
PIECE = {"type": ["string", "null"], "x-verbatim": True}


def text(reply):
    return reply["choices"][0]["message"]["content"]


def document(reply):
    return json.loads(text(reply))


def arguments(reply):
    return json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])


def overruled(reply):
    fields = reply["choices"][0]["json_report"]["fields"]
    return {pointer: each["overruled"] for pointer, each in fields.items()}


def optional(**properties):
    return {"type": "object", "properties": properties}


def calling(name, parameters):
    choice = {"type": "function", "function": {"name": name}}
    return {"tools": [tool(name, parameters)], "tool_choice": choice}


def refusal(reply):
    error = reply.get("error", {})
    return [error.get(key) for key in ("reason", "pointer", "keyword", "meant")]


def right_or_refused(right):
    return lambda reply: refusal(reply)[0] == "value_altered" or document(reply) == right


class Case(NamedTuple):
    prompt: str
    fields: dict
    expected: Any
    read: Callable = document


CASES = {
    "JSON mode opens with a real key": Case(
        "Return JSON with keys name and age: Bob is 40.",
        {"response_format": {"type": "json_object"}},
        '{"name": "Bob", "age": 40}',
        text,
    ),
    "and does so under fixed whitespace": Case(
        "Return JSON with keys name and age: Bob is 40.",
        {"response_format": {"type": "json_object"}, "json_options": {"whitespace": "spaced"}},
        ["name", "age"],
        lambda reply: list(document(reply)),
    ),
    "so does a dictionary": Case(
        "Count the fruit as JSON: 2 apples, 3 pears.",
        shaped({"type": "object", "additionalProperties": INTEGER})
        | {"json_options": {"schema_in_prompt": False}},
        {"apples": 2, "pears": 3},
    ),
    "a label is picked whole": Case(
        "Review: 'Wonderful, five stars.' Sentiment?",
        {"structured_outputs": {"choice": ["positive", "negative", "neutral"]}},
        "positive",
        text,
    ),
    "closing leaves a list that fits": Case(
        'Repeat exactly: {"a": [10, 20, 30], "total": 60}',
        shaped(record(a=array(INTEGER), total=INTEGER)) | CLOSE | {"max_tokens": 25},
        {"a": [10, 20, 30], "total": 60},
    ),
    "closing leaves numbers that fit": Case(
        "Order: 2 apples, 3 pears. Total 12.75. Extract as JSON.",
        shaped(record(items=array(record(name=STRING, qty=INTEGER)), total=NUMBER))
        | CLOSE
        | {"max_tokens": 50},
        ([2, 3], 12.75),
        lambda reply: (
            [item["qty"] for item in document(reply)["items"]],
            document(reply)["total"],
        ),
    ),
    "closing takes the value of the fewest tokens": Case(
        "Pick one.", shaped({"enum": ["Q7X9Z", "because"]}) | CLOSE | {"max_tokens": 4}, "because"
    ),
    "a bare integer is the model's": Case(
        "The fine is 4500. Give the fine.", shaped(INTEGER), 4500
    ),
    "so is a bare number": Case("It costs 12.5 euros. Extract the price.", shaped(NUMBER), 12.5),
    "a bare string": Case("Bob lives in Oslo. Extract the city.", shaped(STRING), "Oslo"),
    "and a bare label": Case(
        "Review: 'Awful, broke at once.' Sentiment?",
        shaped({"enum": ["positive", "negative"]}),
        "negative",
    ),
    "a cut number is no answer": Case(
        "The fine is 4500. Give the fine.",
        shaped(INTEGER) | {"max_tokens": 2},
        "truncated",
        lambda reply: reply["error"]["reason"],
    ),
    "a bound that changes a number is reported": Case(
        "The score was 150. Give JSON with score.",
        shaped(record(score=INTEGER | {"minimum": 0, "maximum": 100}))
        | {"json_options": {"confidence": True, "on_altered": "accept"}},
        {"/score": True},
        overruled,
    ),
    "an amount loses no digit": Case(
        "Send 2500 to Ann.",
        calling("transfer", record(to=STRING, amount=INTEGER | {"minimum": 1, "maximum": 1000})),
        ["value_altered", "0#/amount", "maximum", "2500"],
        refusal,
    ),
    "a balance loses no sign": Case(
        "Extract the balance: Account balance: -250.00 EUR",
        shaped(record(balance=NUMBER | {"minimum": 0})),
        ["value_altered", "/balance", "minimum"],
        lambda reply: refusal(reply)[:3],
    ),
    "a list loses no item": Case(
        "Extract all order ids: A17, B22, C35, D48, E51",
        shaped(record(ids=array(STRING, maxItems=3))),
        ["value_altered", "/ids", "maxItems"],
        lambda reply: refusal(reply)[:3],
    ),
    "an address loses no accent": Case(
        "Extract the email: write to josé.garcía@correo.es",
        shaped(record(email=STRING | {"format": "email"})),
        ["value_altered", "/email", "format"],
        lambda reply: refusal(reply)[:3],
    ),
    "a date is not scrambled": Case(
        "Extract the due date: Due 03/14/2024",
        shaped(record(due=STRING | {"format": "date"})),
        {"due": "2024-03-14"},
    ),
    "leading zeros end no number": Case(
        "Extract the account number: Account 007731",
        shaped(record(account=INTEGER)),
        True,
        right_or_refused({"account": 7731}),
    ),
    "a pattern drops no digit": Case(
        "Extract the phone number: call +1 (415) 555-0132",
        shaped(record(phone=STRING | {"pattern": "^[0-9]{10}$"})),
        True,
        right_or_refused({"phone": "4155550132"}),
    ),
    "a length cuts no account number": Case(
        "Extract the IBAN: pay to DE89 3704 0044 0532 0130 00",
        shaped(record(iban=STRING | {"maxLength": 22})),
        True,
        right_or_refused({"iban": "DE89370400440532013000"}),
    ),
    "a prefill is continued": Case(
        "",
        shaped(record(name=STRING, age=INTEGER))
        | {"continue_final_message": True}
        | {
            "messages": [
                {"role": "user", "content": "Ann is 31. Give JSON."},
                {"role": "assistant", "content": '{"name": "Ann", "age":'},
            ]
        },
        " 31}",
        text,
    ),
    "arguments are rated, logprobs or not": Case(
        "Weather in Oslo?",
        calling("w", record(city=STRING)) | CONFIDENCE | {"logprobs": True},
        ({"city": "Oslo"}, {"0#/city": False}),
        lambda reply: (arguments(reply), overruled(reply)),
    ),
    "what is not in the text is null": Case(
        "Extract the city and the country: She lives in Oslo.",  # unmarked, it adds Norway
        shaped(record(city=PIECE, country=PIECE)),
        {"city": "Oslo", "country": None},
    ),
    "optional fields come in the model's order": Case(
        "Extract as JSON: Ann, age 31, phone 555-1234, email ann@x.org.",
        shaped(
            optional(email=STRING, name=STRING, phone=STRING, age=INTEGER) | {"required": ["name"]}
        )
        | {"json_options": {"schema_in_prompt": False}},
        {"name": "Ann", "age": 31, "phone": "555-1234", "email": "ann@x.org"},
    ),
    "so do optional arguments": Case(
        "Show the log with start_line 12 and end_line 30.",
        calling("show_log", optional(end_line=INTEGER, start_line=INTEGER)),
        {"start_line": 12, "end_line": 30},
        arguments,
    ),
    "no key is lost to the alphabet": Case(
        "Ida is 44 and lives in Oslo. Give her name, age and city.",
        shaped(optional(age=INTEGER, city=STRING, name=STRING)),
        {"name": "Ida", "age": 44, "city": "Oslo"},
    ),
    "empty properties are free-form": Case(
        "Set these labels: color is red, size is large.",
        calling("set_labels", record(labels=optional() | {"description": "Any key-value pairs"})),
        {"labels": {"color": "red", "size": "large"}},
        arguments,
    ),
    "a large exponent under a minimum": Case(
        'Repeat exactly: {"count": 6.02e23}',
        shaped(record(count=NUMBER | {"minimum": 1})),
        {"count": 6.02e23},
    ),
    "a small one between bounds": Case(
        "The tolerance is 5e-7. Give the tolerance.",
        shaped(record(tolerance=NUMBER | {"minimum": 1e-12, "maximum": 0.1})),
        {"tolerance": 5e-7},
    ),
}
