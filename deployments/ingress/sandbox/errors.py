"""Why a sandbox gave no result. A LimitError is the client's fault, and a SandboxError is ours."""

from deployments.support.tracebacks import ReportedError


class LimitError(Exception):
    """The job needs more CPU time, memory or stack than it may have."""

    @classmethod
    def of_memory(cls, memory_mb: int) -> "LimitError":
        return cls(f"it needs more than {memory_mb} MB of memory")


class SandboxError(ReportedError):
    """A process did not start, crashed or stalled, or its job hit a bug."""
