"""An OpenTelemetry collector on loopback, which only counts."""

import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

TRACE = "5a" * 16
TRACEPARENT = f"00-{TRACE}-{'7b' * 8}-01"


class Collector(HTTPServer):
    def __init__(self, private):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self._private = f"http://127.0.0.1:{self.server_port}", private
        self.spans = Counter()  # by name
        self.continued = 0  # spans of the trace that a client began
        self.leaks = []  # what `private` found

    def take(self, body):
        self.leaks += self._private.findall(body.decode(errors="replace"))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self.spans[span.name] += 1
                self.continued += span.trace_id.hex() == TRACE


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.take(self.rfile.read(int(self.headers["content-length"])))
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def collecting(private):
    with Collector(private) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()
