"""The keywords of every draft, and ours."""

from processors.schema.source.subschemas import KEYWORDS_WITH_SCHEMAS
from processors.schema.verbatim_keyword import VERBATIM

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

# Those that can rule a value out.
ASSERTIONS = (KEYWORDS_WITH_SCHEMAS - {"$defs", "definitions", "contentSchema"}) | {
    *("type", "enum", "const", "$ref", "$dynamicRef", "$recursiveRef"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"),
    *("minItems", "maxItems", "minContains", "maxContains", "uniqueItems"),
    *("minProperties", "maxProperties", "required", "dependentRequired", VERBATIM),
}
KEYWORDS = ASSERTIONS | {
    *("$defs", "definitions", "contentSchema", "$schema", "$id", "id", "$vocabulary"),
    *("$anchor", "$dynamicAnchor", "$recursiveAnchor", "$comment", "title", "description"),
    *("default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("nullable", "discriminator", "example"),  # OpenAPI's
}
