"""DeepSeek-V4: the markup of V3.2, in `<｜DSML｜tool_calls>`."""

from deployments.replica.families.deepseek_v32 import markup

FAMILY = markup("tool_calls")
