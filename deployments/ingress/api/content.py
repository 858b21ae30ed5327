"""A message's content, in the parts that the chat and responses dialects share."""

from typing import Any

from deployments.protocol.fields import History, Items, refuse
from processors.errors import show


class Part(History):
    type: str
    """`text`, `input_text`, `output_text` or `refusal`. Images, audio and files are refused."""
    text: str = ""
    """A message's parts are joined with newlines."""
    refusal: str = ""
    """Read as text."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        kind = data.get("type")
        if kind in ("text", "input_text", "output_text"):
            if "text" not in data:
                refuse("missing_required_parameter", "this field is required", "text")
        elif isinstance(kind, str) and kind != "refusal":
            refuse("unsupported_parameter", f"only text is supported; got {show(kind)}", "type")


Content = str | Items[Part]


def text_of(content: Content | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or part.refusal for part in content)
    return content or ""


def message(role: str, content: Content | None, **more: Any) -> dict[str, Any]:
    role = "system" if role == "developer" else role
    return {"role": role, "content": text_of(content)} | {k: v for k, v in more.items() if v}
