"""Replaces each image's URL in a request with the image's file, within the operator's limits.

Only a file's header is parsed here. The replica decodes the pixels.
"""

import asyncio
import base64
from contextlib import aclosing
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from typing import NoReturn

import httpx
import PIL.Image

from deployments.config import ImageLimits
from deployments.ingress.offload import offload, offload_if_large
from deployments.protocol.content import Image, images_in, joined, parts_of
from deployments.protocol.errors import field_error
from deployments.protocol.requests import Chat, GenerateRequest
from processors.errors import show

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
MAX_REDIRECTS = 5
_PAST_ROLES = ("tool", "assistant")
_OMITTED_IMAGE = "[An image, which cannot be shown.]"

_ssl_context = cache(httpx.create_ssl_context)  # slow to load


def past_images(chat: Chat) -> list[Image]:
    """Lists the images that tools or the assistant put in the conversation."""
    others = (message for message in chat.messages if message["role"] in _PAST_ROLES)
    return [image for message in others for image in images_in(message["content"])]


def without_past_images(chat: Chat) -> Chat:
    """For a model that reads no images. It is told that each was there."""
    messages = []
    for message in chat.messages:
        if message["role"] in _PAST_ROLES:
            parts = parts_of(message["content"])
            texts = (_OMITTED_IMAGE if isinstance(part, Image) else part for part in parts)
            message = message | {"content": joined(texts)}
        messages.append(message)
    return replace(chat, messages=messages)


async def with_image_files(generation: GenerateRequest, limits: ImageLimits) -> GenerateRequest:
    """Raises an ApiError that names the first image at fault."""
    chat = generation.prompts
    if not isinstance(chat, Chat) or not (images := chat.images):
        return generation
    if len(images) > limits.max_count:
        rule = f"a request may have {limits.max_count} images; got {len(images)}"
        _refuse(images[limits.max_count], rule)
    loader, messages = _ImageLoader(limits), []
    for message in chat.messages:
        if isinstance(message["content"], list):
            parts = [
                await loader.load(part) if isinstance(part, Image) else part
                for part in message["content"]
            ]
            message = message | {"content": parts}
        messages.append(message)
    return replace(generation, prompts=replace(chat, messages=messages))


def _refuse(image: Image, rule: str) -> NoReturn:
    raise field_error("invalid_value", image.param, rule) from None


def is_listed(url: httpx.URL, hosts: list[str]) -> bool:
    """Whether `hosts` allows the URL. An entry with no port allows only the scheme's default."""
    netloc = url.netloc.decode()
    return url.scheme in ("http", "https") and any(
        netloc.endswith(host[1:]) if host.startswith("*.") else netloc == host
        for host in map(str.lower, hosts)
    )


class _ImageLoader:
    """Loads the images of one request, which count towards the limits together."""

    def __init__(self, limits: ImageLimits) -> None:
        self._limits = limits
        self._deadline = asyncio.get_running_loop().time() + limits.fetch_timeout_s
        self._bytes = self._pixels = 0

    async def load(self, image: Image) -> Image:
        url = image.source
        assert isinstance(url, str)
        if url[:5].lower() == "data:":
            file = await offload_if_large(len(url), partial(_decode_data_url, image, url))
            self._count_bytes(image, file)
        else:
            file = await self._fetch(image, url)
        # This always goes to a thread: even a small file's header can hold much compressed data.
        width, height = await offload(partial(_dimensions, image, file))
        self._pixels += width * height
        if self._pixels > (limit := self._limits.max_megapixels) * 1e6:
            rule = f"a request's images may have {limit:g} megapixels in all"
            _refuse(image, f"{rule}; this one is {width}x{height}")
        return image._replace(source=file)

    def _count_bytes(self, image: Image, data: bytes) -> None:
        self._bytes += len(data)
        if self._bytes > (limit := self._limits.max_mb) * 2**20:
            _refuse(image, f"a request's images may take {limit:g} MB in all")

    async def _fetch(self, image: Image, url: str) -> bytes:
        # A compressed body could be far larger than what is counted on the wire.
        headers = {"Accept-Encoding": "identity", "User-Agent": "strictserve"}
        try:
            async with (
                asyncio.timeout_at(self._deadline),
                httpx.AsyncClient(verify=_ssl_context(), headers=headers, timeout=None) as client,
            ):
                return await self._download(image, client, client.build_request("GET", url))
        except TimeoutError:
            _refuse(image, f"it was not fetched within {self._limits.fetch_timeout_s:g} s")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            _refuse(image, f"it could not be fetched: {type(error).__name__}")

    async def _download(
        self, image: Image, client: httpx.AsyncClient, request: httpx.Request
    ) -> bytes:
        """Follows redirects itself, because httpx would read each one's body, however long."""
        for hop in range(MAX_REDIRECTS + 1):
            if not is_listed(request.url, self._limits.hosts):
                if hop == 0:
                    _refuse(
                        image, "send a data: URL, or an HTTP URL on a host in ingress.images.hosts"
                    )
                host = show(request.url.netloc.decode())
                _refuse(image, f"it redirects to {host}, which is not listed")
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.next_request:
                    request = response.next_request
                    continue
                if response.status_code != 200:
                    _refuse(image, f"its host answered {response.status_code}")
                file = bytearray()
                async for chunk in response.aiter_raw():
                    self._count_bytes(image, chunk)
                    file += chunk
                return bytes(file)
        _refuse(image, f"it redirects more than {MAX_REDIRECTS} times")


def _decode_data_url(image: Image, url: str) -> bytes:
    header, _, data = url.partition(",")
    if not header.lower().endswith(";base64"):
        _refuse(image, "a data: URL must start like data:image/png;base64,")
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        _refuse(image, "its data is not base64")


def _dimensions(image: Image, file: bytes) -> tuple[int, int]:
    try:
        return PIL.Image.open(BytesIO(file), formats=FORMATS).size
    except PIL.Image.DecompressionBombError:
        _refuse(image, "it has too many pixels to decode")
    except (OSError, ValueError):
        _refuse(image, "it is not a PNG, JPEG, WebP or GIF image")
