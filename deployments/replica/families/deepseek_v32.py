"""DeepSeek-V3.2, whose markup says of each value whether it is a string or JSON.

<｜DSML｜function_calls>
<｜DSML｜invoke name="weather">
<｜DSML｜parameter name="city" string="true">Oslo</｜DSML｜parameter>
</｜DSML｜invoke>
</｜DSML｜function_calls>
"""

from deployments.config import Markers
from deployments.replica.family import Family
from processors.notation.styles import Notation, Quote, Style, Wrap, Wraps


def markup(calls: str, invoke: str = "invoke", parameter: str = "parameter") -> Family:
    """Later versions differ only in the names of the tags."""
    value_end = f"</｜DSML｜{parameter}>\n"
    arguments = Style(
        keys=(Quote(f'<｜DSML｜{parameter} name="', '" string="'),),
        strings=(Quote('true">', value_end),),
        around=Wraps.alike('false">', value_end),
        braces=Wrap(after=f"«line»</｜DSML｜{invoke}>\n"),
    )
    return Family(
        lead="\n\n",
        opener="<｜DSML｜",
        form=Notation(
            names=(Wrap(f'<｜DSML｜{invoke} name="', '">\n'),),
            arguments=arguments,
            between="",
            calls=Wrap(f"{calls}>\n", f"</｜DSML｜{calls}>"),
        ),
        thinking=Markers(start="<think>", end="</think>", gap=""),
    )


FAMILY = markup("function_calls")
