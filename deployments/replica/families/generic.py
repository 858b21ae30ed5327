"""For a model of no known family. Its prompt describes the tools and Hermes's form of a call."""

from deployments.replica.families import hermes

FAMILY = hermes.FAMILY._replace(has_template=False)
