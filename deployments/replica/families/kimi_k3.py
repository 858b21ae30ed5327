"""Kimi K3, whose tags are tokens. With `[` for `<|open|>`, `[/` for `<|close|>`, `]` for `<|sep|>`:

[/response][tools][call tool="weather" index="1"]
[argument key="city" type="string"]Oslo[/argument][/call][/tools][/message]
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Quote, Style, Wrap, Wraps

_VALUE_END = "<|close|>argument<|sep|>"
_MESSAGE_END = "<|close|>message<|sep|>"

FAMILY = Family(
    prose_closer="<|close|>response<|sep|>",
    no_calls=_MESSAGE_END,
    opener="<|open|>tools<|sep|>",
    form=Notation(
        names=(Wrap('<|open|>call tool="', '" index="«number»"<|sep|>'),),
        arguments=Style(
            keys=(Quote('<|open|>argument key="', '" type="'),),
            strings=(Quote('string"<|sep|>', _VALUE_END),),
            around=Wraps(*(Wrap(f'{kind}"<|sep|>', _VALUE_END) for kind in Wraps._fields)),
            braces=Wrap(after="<|close|>call<|sep|>"),
        ),
        between="",
        calls=Wrap(after="<|close|>tools<|sep|>"),
    ),
    closer=_MESSAGE_END,
    thinking=Markers(
        start="<|open|>think<|sep|>", end="<|close|>think<|sep|>", gap="<|open|>response<|sep|>"
    ),
    may_open_thinking=False,
)
