"""Which replica gets a request. docs/routing.md has the scheme and its reasons."""
