"""A family's way to write calls, as data. docs/models.md has a worked example.

Every string here is a *marker*: fixed text, which may name control tokens and hold the wildcards
of `processors.notation.lexicon`. llguidance's lexer is greedy and never backs up, so where two
markers may come next, neither should be the start of the other: end one member with the text that
all that can follow have in common.
"""

from typing import Literal, NamedTuple


class Wrap(NamedTuple):
    before: str = ""
    after: str = ""


class Quote(NamedTuple):
    """How a string or a key is written. Without escapes, the first `after` ends it."""

    before: str = ""
    after: str = ""
    escapes: Literal["none", "json", "python"] = "none"  # the last two add their quotation marks
    # In Python's quotes: an apostrophe needs no escape, unless one of these characters follows it.
    ended_by: str = ""


class Wraps(NamedTuple):
    """What goes around each kind of value but a string."""

    number: Wrap = Wrap()
    boolean: Wrap = Wrap()
    null: Wrap = Wrap()
    object: Wrap = Wrap()
    array: Wrap = Wrap()

    @classmethod
    def alike(cls, before: str, after: str) -> "Wraps":
        return cls(*[Wrap(before, after)] * len(cls._fields))


Literals = tuple[tuple[str, str], ...]  # each spelling, with the JSON that it means
JSON_LITERALS: Literals = (("true", "true"), ("false", "false"), ("null", "null"))
PYTHON_LITERALS: Literals = (("True", "true"), ("False", "false"), ("None", "null"))


class Style(NamedTuple):
    """How containers and the values in them are written. Of several ways, we write the first."""

    keys: tuple[Quote, ...]
    strings: tuple[Quote, ...]
    braces: Wrap
    brackets: Wrap = Wrap("[", "]")
    comma: str = ""
    around: Wraps = Wraps()
    item: Wrap = Wrap()  # around each item of an array
    member_end: str = ""  # after each value of an object
    literals: Literals = JSON_LITERALS
    key_character: str = r"[^\n]"  # a regex, for unquoted keys that the schema does not list


JSON = Style(
    keys=(Quote(after="«gap»:«blank»", escapes="json"),),
    strings=(Quote(escapes="json"),),
    braces=Wrap("{«gap»", "«gap»}"),
    brackets=Wrap("[«gap»", "«gap»]"),
    comma="«gap»,«blank»",
)
# For a model that has written both, whatever the request's `whitespace`.
COMPACT_OR_SPACED_JSON = JSON._replace(
    keys=(Quote(after=":«space»", escapes="json"),), comma=",«space»"
)


class Notation(NamedTuple):
    """All of a reply's calls, after the marker that opens them. Each is a name and arguments."""

    names: tuple[Wrap, ...]
    arguments: Style = JSON
    nested: Style = JSON  # inside the arguments that are objects or arrays
    call_end: str = ""
    between: str | None = None  # two calls. None if a reply has only one
    calls: Wrap = Wrap()
    sorts_keys: bool = False  # its template does, so the model never sees the schema's order


def tagged(key: Wrap, value: Wrap, end: str = "", literals: Literals = JSON_LITERALS) -> Style:
    """Arguments in tags, with nothing to tell a string from another value but the schema."""
    return Style(
        keys=(Quote(*key),),
        strings=(Quote(*value),),
        braces=Wrap(after=end),
        around=Wraps.alike(*value),
        literals=literals,
    )
