"""DeepSeek-V3.1.

<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{"city": "Oslo"}<｜tool▁call▁end｜>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Wrap

FAMILY = Family(
    opener="<｜tool▁calls▁begin｜>",
    form=Notation(
        names=(Wrap("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"),),
        call_end="<｜tool▁call▁end｜>",
        between="",
        calls=Wrap(after="<｜tool▁calls▁end｜>"),
    ),
    thinking=Markers(start="<think>", end="</think>", gap=""),
)
