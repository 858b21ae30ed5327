"""The content of a chat message: text, or a list of texts and images."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple


class Image(NamedTuple):
    source: str | bytes  # A dialect sets a URL, and the ingress replaces it with the file.
    param: str  # the part's path in the request, for errors


class TextPart(NamedTuple):
    """A text in the request, with its place as the client sent it."""

    message: int | None  # None if it is in a stored response that the request continues
    part: int
    role: str
    text: str


MessageContent = str | list[str | Image]  # It is a list only if it has an image.
Message = dict[str, Any]  # a message, a tool or a call, in OpenAI's chat shape


def joined(parts: Iterable[str | Image], separator: str = "\n") -> MessageContent:
    """Joins adjacent texts with `separator`. Images keep their places."""
    content: list[str | Image] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(run)
        content += [separator.join(texts_in(alike))] if is_text else alike
    return content if images_in(content) else "".join(texts_in(content))


def parts_of(content: MessageContent) -> list[str | Image]:
    return [content] if isinstance(content, str) else content


def texts_in(content: MessageContent) -> list[str]:
    return [part for part in parts_of(content) if isinstance(part, str)]


def images_in(content: MessageContent) -> list[Image]:
    return [part for part in parts_of(content) if isinstance(part, Image)]
