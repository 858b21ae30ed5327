"""A thinking block's `signature`, which clients keep and send back without reading it.

Thinking that the client asked not to be shown travels in it, so that the next turn's prompt has it.
It is no secret, and it proves nothing.
"""

import base64

_MARK = "strictserve:"


def signature(omitted_thinking: str) -> str:
    return _MARK + base64.b64encode(omitted_thinking.encode()).decode()


def thinking_in(signature: str) -> str:
    """Returns the thinking in a signature of ours, or "" for one that another server wrote."""
    if not signature.startswith(_MARK):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_MARK)).decode()
    except ValueError:
        return ""
