"""Mistral's models from tokenizer version 11 on: Small 3.2, Magistral, Ministral 3, Devstral 2.

[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}
"""

from deployments.config import Markers
from deployments.replica.family import Family, nine_characters
from processors.notation.styles import Notation, Wrap

FAMILY = Family(
    opener="[TOOL_CALLS]",
    form=Notation(
        names=(Wrap(after="[ARGS]"), Wrap(after="[CALL_ID]«id»[ARGS]")), between="[TOOL_CALLS]"
    ),
    thinking=Markers(start="[THINK]", end="[/THINK]", gap=""),
    call_id=nine_characters,
)
