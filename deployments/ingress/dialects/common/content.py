"""A message's content in OpenAI's dialects: a string, or parts of text and images."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from deployments.protocol.content import Image, MessageContent, TextPart, joined
from deployments.protocol.fields import Items, LenientModel, refuse
from processors.errors import show

_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image_url", "input_image")


class ImageUrl(LenientModel):
    url: str
    """A `data:` URL in base64, or an HTTP URL on a host that the operator lists."""
    detail: str | None = Field(None, description="Accepted. The model's processor sets the size.")


class Part(LenientModel):
    type: str
    """`text`, `input_text`, `output_text`, `refusal`, `image_url` or `input_image`. Audio, video
    and files are refused."""
    text: str = ""
    """Texts that are next to each other are joined with newlines."""
    refusal: str = ""
    """Read as text."""
    image_url: str | ImageUrl = ""
    """Required in an image."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        kind = data.get("type")
        if kind in _TEXTS:
            if "text" not in data:
                refuse("missing_required_parameter", "this field is required", "text")
        elif kind in _IMAGES:
            if "file_id" in data:
                refuse("unsupported_parameter", "no files are stored: use 'image_url'", "file_id")
            if "image_url" not in data:
                refuse("missing_required_parameter", "this field is required", "image_url")
        elif isinstance(kind, str) and kind != "refusal":
            rule = f"only text and images are supported; got {show(kind)}"
            refuse("unsupported_parameter", rule, "type")

    def plain(self, param: str) -> str | Image:
        if self.type not in _IMAGES:
            return self.text or self.refusal
        url = self.image_url
        return Image(url if isinstance(url, str) else url.url, param)


Content = str | Items[Part]


def is_unreadable_part(part: dict[str, Any]) -> bool:
    is_stored_image = part["type"] in _IMAGES and part.get("file_id") is not None
    return is_stored_image or part["type"] not in (*_TEXTS, *_IMAGES, "refusal")


def text_parts(index: int | None, role: str, content: Content | None) -> Iterator[TextPart]:
    """Yields the texts of the message at `index`."""
    texts = [content] if isinstance(content, str) else [part.text for part in content or ()]
    return (TextPart(index, number, role, text) for number, text in enumerate(texts) if text)


def message(
    role: str, content: Content | MessageContent | None, param: str = "content", **more: Any
) -> dict[str, Any]:
    """Builds one of `Chat.messages`. `param` is the content's path, as `messages[0].content`."""
    parts = content if isinstance(content, list) else [content or ""]
    given = (
        part.plain(f"{param}[{index}]") if isinstance(part, Part) else part
        for index, part in enumerate(parts)
    )
    plain = joined(part for part in given if part != "")
    role = "system" if role == "developer" else role
    return {"role": role, "content": plain} | {k: v for k, v in more.items() if v}
