"""Finds the warnings that `strictserve check` prints, for the schema in the page's editor."""

from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.limits import CPU_SECONDS, MEMORY_MB
from processors.errors import shorten
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.lint import LintWarning, likely_mistakes

MAX_WARNINGS = 20
MAX_POINTER_CHARS = 2000


class Linter:
    """Lints in a sandbox process, under the limits of `strictserve check`.

    The process starts on first use, so a server whose playground is never opened has none.
    """

    def __init__(self) -> None:
        self._pool: SandboxPool | None = None

    async def lint(self, schema: str) -> list[LintWarning]:
        """The schema must be one that compiles. Raises SandboxError."""
        self._pool = self._pool or SandboxPool(1, CPU_SECONDS, MEMORY_MB)
        try:
            return await self._pool.run(_warnings, schema)
        except LimitError as error:
            return [LintWarning("", f"it was not searched for likely mistakes: {error}.")]

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()


def _warnings(schema: str) -> list[LintWarning]:
    """Runs in the sandbox."""
    source = ClientSchema(schema)
    found = [*likely_mistakes(source), *source.liberties]
    warnings = [
        LintWarning(shorten(pointer, MAX_POINTER_CHARS), shorten(detail))
        for pointer, detail in found[:MAX_WARNINGS]
    ]
    if len(found) > MAX_WARNINGS:
        warnings.append(LintWarning("", f"and {len(found) - MAX_WARNINGS} more."))
    return warnings
