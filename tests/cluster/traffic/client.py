"""One client's requests. It raises `Refused` at an error, and AssertionError at a fault."""

import json
import re
from collections import Counter

import httpx

from benchmarks.neighbours import HEAVY
from tests.cluster.traffic.dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, final_response
from tests.cluster.traffic.judging import judge
from tests.cluster.traffic.questions import draw
from tests.driving import is_valid
from tests.live.asking import events_of

MISTAKES = [
    ({"top_k": 0.5}, "invalid_type"),
    ({"model": "?"}, "model_not_found"),
    ({"json_options": {"on_length": "never"}}, "invalid_value"),
    ({"schema": {"enum": []}}, "unsatisfiable_schema"),
    ({"schema": {"type": "text"}}, "invalid_schema"),
    ({"text": "long " * 5000}, "context_length_exceeded"),
]
RETRIED = {429, 503}
HEAVY_SCALE, HEAVY_CHOICES = 0.02, 4  # The soak's model has a short context and a small cache.


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.error, self.code = error, error["code"]


def checked(reply):
    """Any error is in the API's shape, and none is a 500."""
    if reply.is_success:
        return reply
    assert reply.status_code != 500, f"a 500: {reply.text}"
    assert ("retry-after" in reply.headers) == (reply.status_code in RETRIED), reply.text
    raise Refused(reply.json()["error"])


def events_in(reply, dialect, is_stream):
    if not is_stream:
        return [reply.json()]
    events = [event for event in events_of(reply) if event != "[DONE]"]
    if errors := [event["error"] for event in events if event.get("error")]:
        raise Refused(errors[0])
    last = reply.text.removesuffix("\n\n").rpartition("\n\n")[2]
    assert last.startswith(dialect.last_event), "a stream ended with neither success nor an error"
    return events


def excuse(question, error):
    """The outcome, if a budget that was too small or a bent value explains the error."""
    on_length = question.options["on_length"]
    if error.get("reason") == "value_altered":
        return "a value was altered"
    if error["code"] == "json_validate_failed":
        assert (on_length, error["reason"]) == ("error", "truncated"), json.dumps(error)
        return "cut by its budget"
    if on_length == "close" and re.search(r"the budget is \d+ tokens, but", error["message"]):
        return "cut by its budget"
    return None


class Client:
    """Each method that `visit` picks makes one request, or a few that belong together."""

    def __init__(self, http, served, random):
        self._http, self._served, self._random = http, served, random
        self.features = Counter()
        self.question = None  # the latest

    def visit(self):
        """Returns the outcome."""
        weights = {
            self._generate: 70,
            self._ask_for_much: 2,
            self._converse: 4,
            self._tokenize: 4,
            self._make_a_mistake: 10,
            self._leave: 10,
        }
        (action,) = self._random.choices(list(weights), list(weights.values()))
        try:
            return action()
        except Refused as refusal:
            if action != self._ask_for_much and (outcome := excuse(self.question, refusal.error)):
                return outcome
            raise

    def _draw(self, dialect):
        self.question = draw(self._random, self._served, dialect.can)
        return self.question

    def _post(self, path, body):
        return checked(self._http.post(path, json=body))

    def _ask(self, dialect, question, earlier_text="", **more):
        reply = self._post(dialect.path, dialect.body(question) | more)
        try:
            events = events_in(reply, dialect, question.stream)
            features = judge(question, dialect.read(events, reply.text), earlier_text)
        except (AssertionError, LookupError, ValueError) as fault:
            raise AssertionError(f"an invalid 200: {fault!r} in {reply.text[-3000:]}") from fault
        is_adapter = question.model != self._served.names[0]
        self.features.update([dialect.name, *features, *["adapters"] * is_adapter])
        return events

    def _generate(self):
        dialect = self._random.choice((CHAT, *DIALECTS))
        self._ask(dialect, self._draw(dialect))
        return "valid"

    def _ask_for_much(self):
        """One of the heavy requests of `benchmarks/neighbours.py`."""
        self.question = self._random.choice(list(HEAVY))
        path, body, refusals = HEAVY[self.question](HEAVY_SCALE, HEAVY_CHOICES)
        body = body | ({} if path == "/detokenize" else {"truncate_prompt_tokens": 100})
        try:
            reply = self._post(path, body).json()
        except Refused as refusal:
            if refusal.code in refusals:
                return "too heavy, refused"
            raise
        if format := body.get("response_format"):
            may_be_cut = body["json_options"].get("on_length") == "partial"
            for choice in reply["choices"]:
                is_excused = may_be_cut and choice["finish_reason"] == "length"
                schema, text = format["json_schema"]["schema"], choice["message"]["content"]
                assert is_excused or is_valid(schema, text), f"an invalid 200: {text!r}"
        self.features["heavy requests"] += 1
        return "valid"

    def _converse(self):
        """A stored response is continued, fetched and deleted."""
        first = self._draw(RESPONSES)
        first.tools, first.tool_choice = {}, "auto"  # a call would need its result
        response = final_response(self._ask(RESPONSES, first))
        if not response["store"]:
            raise Refused({"code": "not stored", "message": ""})
        path = f"{RESPONSES.path}/{response['id']}"
        assert checked(self._http.get(path)).json() == response, "the stored response differs"
        self._ask(RESPONSES, self._draw(RESPONSES), first.text, previous_response_id=response["id"])
        checked(self._http.delete(path))
        self.features["stored responses"] += 1
        return "valid"

    def _tokenize(self):
        question = self._draw(MESSAGES)
        if question.stream:
            body = MESSAGES.body(question)
            del body["stream"], body["max_tokens"]
            counted = self._post("/v1/messages/count_tokens", body).json()
            assert counted["input_tokens"] > len(question.text.split()), "too few tokens"
        else:
            model = {"model": question.model}
            tokens = self._post("/tokenize", model | {"prompt": question.text}).json()["tokens"]
            text = self._post("/detokenize", model | {"tokens": tokens}).json()["prompt"]
            assert text == question.text, f"its tokens spell {text!r}"
        self.features["tokenizing"] += 1
        return "valid"

    def _make_a_mistake(self):
        dialect, (mistake, code) = self._random.choice(DIALECTS), self._random.choice(MISTAKES)
        question = self._draw(dialect)
        question.json_mode, question.language = False, None
        question.schema = mistake.get("schema", question.schema)
        question.text = mistake.get("text", question.text)
        fields = {name: value for name, value in mistake.items() if name not in ("schema", "text")}
        try:
            self._post(dialect.path, dialect.body(question) | fields)
        except Refused as refusal:
            if refusal.code == code:
                return "bad input, refused"
            raise
        raise AssertionError(f"an invalid 200: it should have been {code}")

    def _leave(self):
        """After a stream's headers, or at some moment before any reply."""
        dialect = self._random.choice(DIALECTS)
        body = dialect.body(self._draw(dialect))
        patience = self._http.timeout.read if body["stream"] else self._random.uniform(0.005, 1)
        timeout = httpx.Timeout(self._http.timeout.connect, read=patience)
        try:
            with self._http.stream("POST", dialect.path, json=body, timeout=timeout) as reply:
                if not reply.is_success:
                    reply.read()
                    checked(reply)
        except httpx.ReadTimeout:
            if body["stream"]:
                raise
        return "the client left"
