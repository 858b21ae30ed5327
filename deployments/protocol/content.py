"""What a message holds: text, or text and images in their order."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple


class Image(NamedTuple):
    source: str | bytes  # a dialect gives a URL, and the ingress puts the file in its place
    param: str  # the part, as the client would name it


MessageContent = str | list[str | Image]  # a list only if it has an image


def joined(parts: Iterable[str | Image], separator: str = "\n") -> MessageContent:
    """Texts that are next to each other become one."""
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
