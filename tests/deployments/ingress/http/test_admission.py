"""Limits, labels, logs and traces, through the real routes, service and sandbox."""

import asyncio
import logging
from contextlib import ExitStack, contextmanager
from itertools import groupby
from unittest.mock import AsyncMock, patch

import pytest
from anyio.from_thread import start_blocking_portal
from starlette.testclient import TestClient

from deployments.config import Settings, Traces
from deployments.ingress import service
from deployments.ingress.application import create_app
from deployments.ingress.http.admission import Admission
from deployments.ingress.sandbox.errors import SandboxError
from deployments.protocol.events import Finish, Started, Text
from deployments.protocol.tenant import Tenant
from deployments.tenancy.api_keys import ApiKey, Limits
from deployments.tenancy.limits.coordinator import RateLimitCoordinator
from tests.collector import attributes, collecting
from tests.driving import STRING, record

KEYS = [
    ApiKey("SECRET-search", "search"),
    ApiKey("SECRET-search-next", "search"),
    ApiKey("SECRET-once", "once", Limits(requests_per_minute=1)),
    ApiKey("SECRET-terse", "terse", Limits(tokens_per_minute=60)),
    ApiKey("SECRET-single", "single", Limits(concurrent_requests=1)),
    ApiKey("SECRET-plain"),
    ApiKey("SECRET-plain-too"),
]
CHAT = {"messages": [{"role": "user", "content": "PRIVATE prompt"}], "max_tokens": 50}
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": {"prompt": "PRIVATE prompt"},
    "/v1/responses": {"input": "PRIVATE prompt"},
    "/v1/messages": CHAT,
}
TRACE, PARENT = "ab" * 16, "cd" * 8


class Model:
    """A handle whose replica writes one document, of 20 tokens after a prompt of 70."""

    def __init__(self):
        self.callers, self.salts = [], []

    def options(self, **_):
        return self

    def remote(self, request):
        self.callers.append(request.tenant)
        self.salts.append(request.generation.cache_salt)
        text = Text(0, '{"PRIVATE": "output"}')
        return Call([Started(70, 50, False), text], [Finish(0, "stop", 20, forced_tokens=3)])


class Call:
    def __init__(self, *batches):
        self._batches = list(batches)

    async def _fetch_future_result_async(self):
        pass

    async def __anext__(self):
        if not self._batches:
            raise StopAsyncIteration
        return self._batches.pop(0)

    def cancel(self):
        pass


class Ingress:
    def __init__(self, portal, model, metrics, backend):
        self.portal, self.model, self.metrics, self.backend = portal, model, metrics, backend

    @contextmanager
    def open(self, traces=None):
        """Gives a function that posts a request with a key."""
        ledger = RateLimitCoordinator()

        async def sync(replica, reports):
            return ledger.sync(replica, reports)

        self.metrics.reset_mock()
        self.model.callers.clear()
        self.model.salts.clear()
        reception = self.portal.call(Admission, KEYS, self.backend.count, sync, "book", traces)
        http = TestClient(create_app(self.backend, KEYS, 1 << 20, attend=reception.attend))
        http.portal = self.portal

        def post(key, path="/v1/chat/completions", headers=(), **fields):
            headers = {"x-api-key": f"SECRET-{key}", **dict(headers)}
            return http.post(path, json={"model": "m"} | BODIES[path] | fields, headers=headers)

        yield post
        self.portal.call(reception.close)


@pytest.fixture(scope="module")
def ingress():
    with ExitStack() as stack:
        metrics, model = stack.enter_context(patch.object(service, "Metrics"))(), Model()
        portal = stack.enter_context(start_blocking_portal())
        settings = Settings(models=[{"model": "m"}, {"model": "open", "share_prefix_cache": True}])
        backend = portal.call(service.IngressService, settings, {"m": model, "open": model})
        stack.callback(portal.call, backend.close)
        yield Ingress(portal, model, metrics, backend)


def shaped(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


FITTING, UNFITTING = shaped(record(PRIVATE=STRING)), shaped(record(PRIVATE_OTHER=STRING))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_a_limit_gives_a_429_in_the_dialects_shape_to_that_key_alone(ingress, path, stream):
    with ingress.open() as post:
        assert post("once", path, stream=stream).status_code == 200
        refused = post("once", path, stream=stream)
        counted = ingress.metrics.requests.inc.call_args.kwargs["tags"]
        assert post("search", path).status_code == 200
    assert refused.status_code == 429 and 30 < int(refused.headers["retry-after"]) <= 60
    error = refused.json()["error"]
    assert (error["type"], error["code"]) == ("rate_limit_error", "rate_limit_exceeded")
    assert error["limit"] == "requests_per_minute" and "SECRET" not in refused.text
    assert refused.json().get("type") == ("error" if path == "/v1/messages" else None)
    assert counted == {"path": path, "model": "", "outcome": "rate_limit_exceeded", "key": "once"}


def test_a_reply_that_fails_its_check_still_uses_tokens(ingress):
    with ingress.open() as post:
        assert post("terse", response_format=UNFITTING).status_code == 400
        refused = post("terse")
    assert refused.json()["error"]["limit"] == "tokens_per_minute"
    assert 15 < int(refused.headers["retry-after"]) <= 30
    ingress.metrics.tokens.add.assert_called_once_with((70, 20, 3), "m", Tenant("terse", 3, "book"))


def test_a_slot_is_free_again_however_its_request_ended(ingress):
    with ingress.open() as post:
        tries = [{}, {"n": "x"}, {"response_format": UNFITTING}, {"stream": True}, {}]
        statuses = [post("single", **fields).status_code for fields in tries]
    assert statuses == [200, 400, 400, 200, 200]


def test_keys_of_one_name_have_one_share_and_unnamed_keys_one_each(ingress):
    with ingress.open() as post:
        for key in ("search", "search-next", "plain", "plain-too"):
            post(key)
    search, search_next, plain, plain_too = ingress.model.callers
    assert search == search_next and plain.name == plain_too.name == "unnamed"
    assert len({search.tenant_id, plain.tenant_id, plain_too.tenant_id}) == 3


def test_each_key_name_has_one_prefix_cache_of_its_own_in_every_dialect(ingress):
    with ingress.open() as post:
        for key in ("search", "search-next", "single", "plain", "plain-too"):
            for path in BODIES:
                post(key, path).raise_for_status()
    salts = ingress.model.salts
    assert [len(list(run)) for _, run in groupby(salts)] == [8, 4, 4, 4]
    assert len(set(salts)) == 4 and all(salts) and "SECRET" not in str(salts)


def test_a_clients_salt_divides_its_own_prefix_cache_and_reaches_no_other(ingress):
    with ingress.open() as post:
        post("search")
        for salt in (ingress.model.salts[0], "search", None, "a", "a"):
            post("plain", cache_salt=salt)
        post("search", cache_salt="a")
    salts = ingress.model.salts
    assert salts[4] == salts[5] and len(set(salts)) == 6


def test_a_model_can_share_its_prefix_cache_among_keys(ingress):
    with ingress.open() as post:
        post("search", model="open")
        post("plain", model="open")
        post("plain", model="open", cache_salt="a")
    assert ingress.model.salts == [None, None, "a"]


def test_a_checker_that_dies_gives_a_500_and_no_mismatch(ingress):
    unchecked = shaped(record(PRIVATE=STRING | {"pattern": "put"}))
    died = AsyncMock(side_effect=SandboxError("a process died with status -9"))
    with ingress.open() as post:
        with patch.object(ingress.backend._checkers, "run", died):
            assert post("search", response_format=unchecked).status_code == 500
        assert ingress.metrics.requests.inc.call_args.kwargs["tags"]["outcome"] == "internal_error"
        ingress.metrics.check_failures.inc.assert_not_called()
        assert post("search", response_format=unchecked).status_code == 200


@pytest.mark.parametrize("stage", ["final_check.check", "Compiler.compile"])
def test_the_deadline_covers_compiling_and_the_final_check(ingress, stage):
    async def endless(*_):
        await asyncio.Future()

    with (
        ingress.open() as post,
        patch(f"deployments.ingress.service.{stage}", endless),
        patch.object(ingress.backend._limits, "request_timeout_s", 0.05),
    ):
        assert post("search", response_format=FITTING).status_code == 504


def test_a_reply_with_too_many_log_probabilities_is_refused_before_generating(ingress):
    fields = {"n": 128, "logprobs": True, "top_logprobs": 20}
    with ingress.open() as post:
        error = post("search", max_tokens=None, **fields).json()["error"]
        assert not ingress.model.callers
        post("search", max_tokens=700, **fields)
    assert error["param"] == "max_tokens" and "2000000 log probabilities" in error["message"]
    assert len(ingress.model.callers) == 1


def test_readiness_probes_at_once_share_one_question_to_serve(ingress):
    async def probe():
        await asyncio.gather(*(ingress.backend.check_ready() for _ in range(20)))

    names = {"app_name": "app", "deployment_name": "model", "create": True}
    with patch.object(service.serve, "status") as status, patch.multiple(ingress.model, **names):
        ingress.portal.call(probe)
    assert status.call_count == 1


def test_the_log_has_a_line_for_each_request_of_a_named_key(ingress):
    with ingress.open() as post, patch.object(logging.getLogger("ray.serve"), "info") as info:
        post("search")
        post("plain")
        post("search", model="PRIVATE")
    assert [call.args[0] % call.args[1:] for call in info.call_args_list] == [
        "key=search path=/v1/chat/completions model=m outcome=ok "
        "prompt_tokens=70 completion_tokens=20",
        "key=search path=/v1/chat/completions model= outcome=model_not_found "
        "prompt_tokens=0 completion_tokens=0",
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_trace_continues_the_clients_through_every_phase(ingress, stream):
    with collecting() as collector, ingress.open(Traces(endpoint=collector.url)) as post:
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
        post("search", headers=headers, response_format=FITTING, stream=stream)
    root, *phases = collector.spans
    assert (root.name, root.parent_span_id.hex()) == ("POST /v1/chat/completions", PARENT)
    assert [span.name for span in phases] == ["compile", "queue", "generate", "check"]
    assert {span.parent_span_id for span in phases} == {root.span_id}
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert not any(span.status.code for span in collector.spans)
    facts = attributes(root)
    assert (facts["strictserve.key"], facts["gen_ai.usage.output_tokens"]) == ("search", 20)


def test_a_failure_is_traced_by_its_code_and_never_by_its_words(ingress):
    mistakes = [
        {"response_format": UNFITTING},
        {"response_format": shaped({"type": "PRIVATE"})},
        {"model": "PRIVATE"},
        {"PRIVATE": 1},
    ]
    with collecting() as collector, ingress.open(Traces(endpoint=collector.url)) as post:
        assert all("PRIVATE" in post("search", **fields).text for fields in mistakes)
    failed = [(s.name, attributes(s)["error.type"]) for s in collector.spans if s.status.code]
    root = "POST /v1/chat/completions"
    assert failed == [
        *((root, "json_validate_failed"), ("check", "json_validate_failed")),
        *((root, "invalid_schema"), ("compile", "invalid_schema")),
        *((root, "model_not_found"), (root, "unknown_parameter")),
    ]
    sent = b"".join(collector.bodies)
    assert b"search" in sent and b"PRIVATE" not in sent and b"SECRET" not in sent


@pytest.mark.parametrize(
    ("traceparent", "ratio", "traces"),
    [
        (f"00-{TRACE}-{PARENT}-00", 1, 0),
        (f"00-{TRACE}-{PARENT}-01", 0, 1),
        ("nonsense", 1, 1),
        ("nonsense", 0, 0),
    ],
)
def test_the_clients_flag_decides_before_the_ratio(ingress, traceparent, ratio, traces):
    with collecting() as collector:
        settings = Traces(endpoint=collector.url + "/", sample_ratio=ratio)
        with ingress.open(settings) as post:
            assert post("search", headers={"traceparent": traceparent}).status_code == 200
    assert len({span.trace_id for span in collector.spans}) == traces


def test_a_batch_that_respacing_empties_is_passed_over(ingress):
    texts = [Text(0, "{"), Text(0, "\n"), Text(0, "}")]
    call = Call([Started(7, 50, False)], *([text] for text in texts), [Finish(0, "stop", 3)])
    with ingress.open() as post, patch.object(ingress.model, "remote", return_value=call):
        reply = post("plain", response_format={"type": "json_object"})
    assert reply.json()["choices"][0]["message"]["content"] == "{}"
