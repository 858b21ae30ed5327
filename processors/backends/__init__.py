"""What fills a mask: llguidance for a schema, and our own machine for any JSON object."""
