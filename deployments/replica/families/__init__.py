"""One file a family, whose name is its `tool_syntax`. docs/models.md says how to add one."""

import pkgutil
from importlib import import_module

from deployments.replica.family import Family

FAMILIES: dict[str, Family] = {
    module.name: import_module(f"{__name__}.{module.name}").FAMILY
    for module in pkgutil.iter_modules(__path__)
}
