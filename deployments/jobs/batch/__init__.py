"""Batch jobs: a client of the HTTP API that turns a file of requests into a file of replies.

`job.py` runs a job. A row passes through these modules, in this order:

    line_reader   splits the input into lines
    rows          parses a line into a request
    backlog       skips the rows that an earlier run answered, and groups the others by schema
    sender        sends each row through `client`, with retries, under `concurrency_limiter`
    output_file   appends the row's result to the output
"""
