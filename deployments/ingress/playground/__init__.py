"""A page for trying schemas. The files in `static/` are served as they are written."""
