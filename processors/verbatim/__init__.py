"""Holds each `x-verbatim` string to a *piece*, or substring, of one request's texts."""
