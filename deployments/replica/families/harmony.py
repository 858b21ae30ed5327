"""gpt-oss. Thinking, a call and the answer are each a message in a channel of its own.

<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>

The model names the tool after the channel and writes compact JSON. Its template does neither.
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import COMPACT_OR_SPACED_JSON, Notation, Wrap

_CHANNEL = "<|channel|>commentary"
_TYPES = ("«space»<|constrain|>json<|message|>", " json<|message|>", "<|message|>")

FAMILY = Family(
    opener="",
    form=Notation(
        names=(
            *(Wrap(f"{_CHANNEL} to=functions.", kind) for kind in _TYPES),
            *(Wrap(" to=functions.", _CHANNEL + kind) for kind in _TYPES),
        ),
        arguments=COMPACT_OR_SPACED_JSON,
        nested=COMPACT_OR_SPACED_JSON,
    ),
    closer="<|call|>",
    answer_opener="<|channel|>final<|message|>",
    thinking=Markers(
        start="<|channel|>analysis<|message|>", end="<|end|>", gap="<|start|>assistant"
    ),
)
