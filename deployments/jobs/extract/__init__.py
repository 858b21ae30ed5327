"""Extraction jobs: a client of the HTTP API that turns texts into a table, by way of a batch job.

`job.py` runs a job. A text passes through these modules, in this order:

    inputs    reads it from a table or a folder
    parts     makes its request from `schema`, and cuts it if the server finds it too long
    replies   finds a part's reply in the batch job's output
    values    reads a reply into values, with their places and confidence
    merging   joins the values of a text's parts
    columns   turns the values into the cells of a row
"""
