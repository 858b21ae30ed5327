"""DeepSeek-V3 and R1.

<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather
```json
{"city": "Oslo"}
```<｜tool▁call▁end｜><｜tool▁calls▁end｜>
"""

from deployments.replica.family import Family
from processors.notation.styles import COMPACT_OR_SPACED_JSON, Notation, Wrap

FAMILY = Family(
    opener="<｜tool▁calls▁begin｜>",
    form=Notation(
        names=(Wrap("<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "\n```json\n"),),
        arguments=COMPACT_OR_SPACED_JSON,
        nested=COMPACT_OR_SPACED_JSON,
        call_end="\n```<｜tool▁call▁end｜>",
        between="\n",
        calls=Wrap(after="<｜tool▁calls▁end｜>"),
    ),
    template_markers=("<｜tool▁calls▁begin｜>", "```json"),
)
