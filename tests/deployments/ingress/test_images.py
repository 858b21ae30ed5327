"""Images on their way in: data URLs, listed hosts, redirects and limits. All hosts are ours."""

import asyncio
import base64
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import httpx
import PIL.Image
import pytest

from deployments.config import ImageLimits
from deployments.ingress.images import is_listed, with_image_files
from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Chat, GenerateRequest, Sampling


def file_of(size=(8, 8), format="PNG"):
    PIL.Image.new("L", size).save(file := BytesIO(), format)
    return file.getvalue()


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page, _, target = self.path.partition("?")
        self.send_response({"/missing": 404, "/moved": 302, "/loop": 302}.get(page, 200))
        self.send_header("Location", target or page)
        self.end_headers()
        with suppress(OSError):
            if page == "/stalled":
                self.rfile.read(1)  # until the client leaves
            self.wfile.write(bytes(2**22) if page == "/huge" else file_of())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def listed():
    with serving() as server:
        yield server


@pytest.fixture
def unlisted():
    with serving() as server:
        yield server


def files(*urls, **limits):
    content = ["Look.", *(Image(url, f"part{at}") for at, url in enumerate(urls))]
    chat = Chat([{"role": "user", "content": content}])
    generation = GenerateRequest(chat, Sampling(), 1, None, False, "messages", "max_tokens")
    loaded = asyncio.run(with_image_files(generation, ImageLimits(**limits)))
    return [image.source for image in loaded.prompts.images]


def refusal(*urls, **limits):
    """Of the last image."""
    with pytest.raises(ApiError) as caught:
        files(*urls, **limits)
    assert (caught.value.status, caught.value.param) == (400, f"part{len(urls) - 1}")
    return caught.value.message


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF"])
def test_a_data_url_needs_no_config(format):
    assert files(data_url(file_of(format=format))) == [file_of(format=format)]


@pytest.mark.parametrize(
    ("url", "limits", "cause"),
    [
        ("data:image/png,abc", {}, "must start like"),
        ("data:image/png;base64,???", {}, "not base64"),
        (data_url(b"<svg/>"), {}, "not a PNG"),
        (data_url(file_of(format="TIFF")), {}, "not a PNG"),
        (data_url(file_of()[:20]), {}, "not a PNG"),
        (data_url(file_of()), {"max_count": 1}, "may have 1 images"),
        (data_url(file_of() + bytes(2000)), {"max_mb": 0.001}, "0.001 MB"),
        (data_url(file_of((1000, 1000))), {"max_megapixels": 1}, "1000x1000"),
        ("", {}, "data: URL"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_image_and_the_cause(url, limits, cause):
    assert cause in refusal(data_url(file_of()), url, **limits)


def test_a_file_on_the_server_is_not_read(tmp_path):
    (path := tmp_path / "own.png").write_bytes(file_of())
    assert "data: URL" in refusal(path.as_uri())


def test_only_listed_hosts_are_asked_even_after_a_redirect(listed, unlisted):
    hosts, here, there = [listed.host], f"http://{listed.host}", f"http://{unlisted.host}"
    assert files(f"{here}/a", f"{here}/moved?/b", hosts=hosts) == [file_of()] * 2
    assert "ingress.images.hosts" in refusal(f"{there}/a")
    assert "ingress.images.hosts" in refusal(f"http://{listed.host}@{unlisted.host}/a", hosts=hosts)
    assert "not listed" in refusal(f"{here}/moved?{there}/a", hosts=hosts)
    assert unlisted.asked == []


@pytest.mark.parametrize(
    ("page", "limits", "cause"),
    [
        ("missing", {}, "answered 404"),
        ("loop", {}, "redirects more than"),
        ("huge", {"max_mb": 1}, "1 MB"),
        ("stalled", {"fetch_timeout_s": 0.2}, "not fetched within"),
    ],
)
def test_a_listed_host_that_fails(listed, page, limits, cause):
    assert cause in refusal(f"http://{listed.host}/{page}", hosts=[listed.host], **limits)


def test_how_hosts_are_matched():
    """Nothing is fetched here."""
    verdicts = {
        "https://EXAMPLE.com:443/a": True,
        "http://a.b.cdn.example/a": True,
        "https://example.com:8443/a": False,
        "https://www.example.com/a": False,
        "https://notcdn.example/a": False,
        "ftp://example.com/a": False,
    }
    hosts = ["Example.com", "*.cdn.example"]
    assert {url: is_listed(httpx.URL(url), hosts) for url in verdicts} == verdicts
