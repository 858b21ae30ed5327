"""Describes a fault of our own for the log.

An exception's message may quote a prompt or a schema, so only its type and its frames are kept.
"""

import re
import traceback

_FRAME = re.compile(r'^  File "[^"]+\.pyx?", line \d+,? in [\w<>.]+$', re.MULTILINE)


class ReportedError(Exception):
    """A fault whose message holds no client's text, and so is logged."""


def describe(failure: BaseException) -> str:
    """The type and frames of the exception, and then of each one that led to it."""
    parts: list[str] = []
    chain = [failure]
    for error in chain:  # The list grows as causes are found.
        name = type(error).__name__
        parts.append(f"{name}: {error}\n" if isinstance(error, ReportedError) else f"{name}\n")
        parts += traceback.format_tb(error.__traceback__)
        # Ray gives the traceback of another process as text.
        parts.append(frames_in(getattr(error, "traceback_str", "")))
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        causes = (error.__cause__ or error.__context__, *members)
        chain += [cause for cause in causes if cause and cause not in chain]
    return "".join(parts).rstrip()


def frames_in(output: str) -> str:
    """The lines of a printed traceback that name a file and a function."""
    return "".join(f"{frame}\n" for frame in _FRAME.findall(output))
