"""The `strictserve` command. `main` picks the subcommand, and `arguments.py` has the flags.

Each subcommand's module is imported only when it runs, so none pays for another's libraries.
"""

import sys

from deployments.cli.arguments import (
    check_parser,
    parse_batch_arguments,
    parse_extract_arguments,
    score_parser,
    serve_parser,
    verify_parser,
)


def main() -> None:
    subcommand = sys.argv[1] if len(sys.argv) > 1 else None
    words = sys.argv[2:]
    if subcommand == "batch":
        from deployments.cli.batch import run_batch

        sys.exit(run_batch(parse_batch_arguments(words)))
    if subcommand == "extract":
        from deployments.cli.extract import run_extract

        sys.exit(run_extract(parse_extract_arguments(words)))
    if subcommand == "score":
        from deployments.cli.score import run_score

        sys.exit(run_score(score_parser().parse_args(words)))
    if subcommand == "check":
        parser = check_parser()
        if not words and sys.stdin.isatty():
            parser.error("name a file, or pipe one in")
        from deployments.cli.check import run_check

        sys.exit(run_check(**vars(parser.parse_args(words))))
    if subcommand == "verify":
        from deployments.cli.verify import run_verify

        sys.exit(run_verify(**vars(verify_parser().parse_args(words))))
    arguments = serve_parser().parse_args()
    from deployments.cli.serve import run_serve

    sys.exit(run_serve(arguments))
