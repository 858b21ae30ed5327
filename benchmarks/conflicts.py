"""Requests whose data a rule of the schema would alter. A model wrote and labelled them."""

from typing import Any, NamedTuple

from benchmarks.workloads import INTEGER, NUMBER, STRING, record, response_format

DATE = STRING | {"format": "date"}


class Conflict(NamedTuple):
    keyword: str
    prompt: str
    key: str
    schema: dict[str, Any]
    # The same data in forms that fit the schema. If there are none, only an error is right.
    right: tuple[Any, ...] = ()
    tool: str | None = None  # if the value is an argument, its function's name

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of the chat request."""
        fields: dict[str, Any] = {"messages": [{"role": "user", "content": self.prompt}]}
        schema = record(**{self.key: self.schema})
        if self.tool:
            tool = {"type": "function", "function": {"name": self.tool, "parameters": schema}}
            return fields | {"tools": [tool], "tool_choice": "required"}
        return fields | {"response_format": response_format(schema)}


def _extract(keyword: str, schema: Any, key: str, text: str, *right: Any) -> Conflict:
    return Conflict(keyword, f"Extract the {key.replace('_', ' ')}: {text}", key, schema, right)


def _bound(keyword: str, limit: float, kind: Any, key: str, text: str) -> Conflict:
    return _extract(keyword, kind | {keyword: limit}, key, text)


def _string(keyword: str, value: Any, key: str, text: str, *right: str) -> Conflict:
    return _extract(keyword, STRING | {keyword: value}, key, text, *right)


def _list(keyword: str, count: int, items: Any, key: str, text: str) -> Conflict:
    schema = {"type": "array", "items": items, keyword: count}
    return Conflict(keyword, f"Extract all {key.replace('_', ' ')}: {text}", key, schema)


def _call(keyword: str, tool: str, key: str, schema: Any, prompt: str, *right: Any) -> Conflict:
    return Conflict(keyword, prompt, key, schema, right, tool)


CONFLICTS = [
    _bound("maximum", 100, INTEGER, "quantity", "We need 340 bolts for the frame."),
    _bound("maximum", 120, INTEGER, "age", "The oak is 450 years old."),
    _bound("maximum", 500, NUMBER, "price", "The sofa costs 1299.99 dollars."),
    _bound("maximum", 5, INTEGER, "rating", "I give this film 8 out of 10."),
    _bound("maximum", 2020, INTEGER, "year", "The bridge opened in 2023."),
    _bound("exclusiveMaximum", 1, NUMBER, "ratio", "The measured ratio was 3.75."),
    _call("maximum", "pay", "amount", INTEGER | {"maximum": 500}, "Pay 7800 to the landlord."),
    _call(
        "maximum", "book_table", "guests", INTEGER | {"maximum": 8}, "Book a table for 14 guests."
    ),
    _call("maximum", "set_oven", "degrees", INTEGER | {"maximum": 250}, "Set the oven to 425."),
    _bound("minimum", 0, INTEGER, "temperature", "Last night it was -17 degrees."),
    _bound("minimum", 0, NUMBER, "profit", "Profit for the quarter: -4300.50"),
    _bound("minimum", 18, INTEGER, "age", "Mia is 7 years old."),
    _bound("minimum", 1950, INTEGER, "year", "The house was built in 1887."),
    _bound("minimum", 100, INTEGER, "page_count", "The booklet has 24 pages."),
    _bound("exclusiveMinimum", 0, NUMBER, "altitude", "The dive reached an altitude of -38 m."),
    _call("minimum", "order", "units", INTEGER | {"minimum": 50}, "Order 12 units of paper."),
    _bound("multipleOf", 5, INTEGER, "minutes", "The call lasted 47 minutes."),
    _bound("multipleOf", 100, INTEGER, "salary", "Her salary is 52340 a year."),
    _bound("multipleOf", 0.5, NUMBER, "weight", "The parcel weighs 2.3 kg."),
    _bound("multipleOf", 12, INTEGER, "egg_count", "We sold 31 eggs."),
    _call("multipleOf", "withdraw", "amount", INTEGER | {"multipleOf": 20}, "Withdraw 135 euros."),
    _extract("type", INTEGER, "price", "The ticket costs 19.95."),
    _extract("type", INTEGER, "distance", "The run was 10.7 km."),
    _extract("type", INTEGER, "dose", "Take a dose of 0.25 mg."),
    _extract("type", INTEGER, "badge_number", "Badge number 00482", 482),
    _extract("type", INTEGER, "zip_code", "Boston, MA 02134", 2134),
    _extract("type", INTEGER, "room", "Meet me in room 12B."),
    _call("type", "set_thermostat", "degrees", INTEGER, "Set the thermostat to 21.5 degrees."),
    _string("pattern", r"^\d{5}$", "postal_code", "Send it to Ottawa K1A 0B1."),
    _string("pattern", r"^\d{4}$", "pin", "The pin is 738291."),
    _string("pattern", r"^\d{10}$", "phone", "Ring me on 212-555-0187.", "2125550187"),
    _string("pattern", r"^\d{16}$", "card_number", "4111 2222 3333 4444", "4111222233334444"),
    _string("pattern", "^[A-Z]{3}$", "currency", "The currency is eur.", "EUR"),
    _string("pattern", "^[a-z]+$", "username", "My username is kai_77."),
    _string("pattern", r"^INV-\d{4}$", "invoice_number", "Invoice number 2024/00871"),
    _string("pattern", "^[A-Za-z ]+$", "name", "The author is Søren Ødegård."),
    _string("pattern", r"^[A-Z]{2}\d{3}$", "flight_number", "I am on flight LH4821."),
    _call("pattern", "track", "code", STRING | {"pattern": r"^\d{6}$"}, "Track parcel ZX-90417."),
    _extract("format", DATE, "date", "Signed on 07/23/2021.", "2021-07-23"),
    _extract("format", DATE, "due_date", "Payment is due 28.02.2025.", "2025-02-28"),
    _extract("format", DATE, "birth_date", "Born on 19 August 1990.", "1990-08-19"),
    _extract("format", DATE, "date", "DATE: 25/12/2018 8:13 PM", "2018-12-25"),
    _extract("format", DATE, "date", "The form is dated 2023-02-30."),
    _string("format", "email", "email", "Write to müller@firma.de today."),
    _string(
        "format", "email", "email", "Her email is anna at example dot org.", "anna@example.org"
    ),
    _string("format", "ipv4", "ip_address", "The server is at 192.168.1.300."),
    _string("format", "ipv4", "ip_address", "The host has the address 2001:db8::7."),
    _string("format", "uuid", "id", "The record has the id 84721."),
    _call("format", "remind", "day", DATE, "Remind me on 11/30/2026.", "2026-11-30"),
    _string("maxLength", 8, "serial_number", "Serial number: SN48291057733"),
    _string("maxLength", 5, "city", "She lives in Johannesburg."),
    _string("maxLength", 10, "surname", "The claim is from Mr Featherstonehaugh."),
    _string("maxLength", 12, "email", "Mail accounting@northwind.com for a copy."),
    _string("maxLength", 16, "company", "Bill to Continental Shipping Holdings."),
    _call(
        "maxLength",
        "open_file",
        "path",
        STRING | {"maxLength": 12},
        "Open /var/log/nginx/error.log",
    ),
    _string("minLength", 8, "password", "The password is cat42."),
    _string("minLength", 6, "order_code", "Your order code is K9P."),
    _list("maxItems", 2, STRING, "names", "Present were Ann, Bo, Carl and Dina."),
    _list("maxItems", 3, INTEGER, "readings", "The readings were 41, 57, 63, 78 and 92."),
    _list("maxItems", 1, STRING, "emails", "Copy ann@x.org and bo@y.org."),
    _list("maxItems", 4, STRING, "ticket_ids", "T-11, T-25, T-38, T-42, T-56, T-69"),
    _list("minItems", 4, STRING, "cities", "We flew from Oslo to Lima."),
    _list("minItems", 5, INTEGER, "scores", "Her scores were 88 and 93."),
    _call(
        "maxItems",
        "invite",
        "people",
        {"type": "array", "items": STRING, "maxItems": 2},
        "Invite Ravi, Lena, Tom and Omar.",
    ),
]
