"""DeepSeek-V4.1: the markup of V3.2, with a blank in each tag, in `<｜DSML｜ calls>`."""

from deployments.replica.families.deepseek_v32 import markup

FAMILY = markup(" calls", " invoke", " parameter")
