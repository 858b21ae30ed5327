"""`strictserve score`: prints how right a table from `strictserve extract` is."""

import argparse
import sys
from io import TextIOWrapper
from typing import cast

from deployments.jobs.batch.errors import JobError
from deployments.jobs.score import report
from deployments.jobs.score.judging import JudgedRun
from deployments.jobs.tables import Table


def run_score(arguments: argparse.Namespace) -> int:
    """Returns the exit status: 0 if it printed the scores, and 2 if it could not."""
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        expected = Table(arguments.expected_path, arguments.encoding)
        run = JudgedRun(Table(arguments.output_path), expected, arguments.key, arguments.exact)
        sections = [
            report.accuracy_lines(run),
            report.date_warnings(run),
            report.miss_lines(run),
            report.threshold_lines(run, arguments.max_error),
        ]
        if arguments.against:
            other = JudgedRun(Table(arguments.against), expected, arguments.key, arguments.exact)
            sections.append(report.comparison_lines(run, other))
        print("\n\n".join(filter(None, map("\n".join, sections))))
    except (JobError, OSError) as error:
        print(f"strictserve: {error}", file=sys.stderr)
        return 2
    return 0
