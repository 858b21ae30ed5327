"""The data types with which a family declares its call syntax. docs/models.md has an example.

The strings in a declaration are *markers*: fixed text, which may include the names of control
tokens and the placeholders of `processors.notation.markers`, such as `«space»`.

llguidance's lexer takes the longest match and never backtracks. So where either of two markers may
come next, neither should be a prefix of the other. To avoid that, move the text that they share to
the end of the marker before them. For example, Qwen's values end with the `<` that starts both
`<parameter=` and `</function>`.
"""

from typing import Literal, NamedTuple


class Wrap(NamedTuple):
    """The markers on the two sides of something."""

    before: str = ""
    after: str = ""


class Quote(NamedTuple):
    """How a string or a key is delimited and escaped."""

    before: str = ""
    after: str = ""
    # With "none" the text is bare, and the first `after` ends it. "json" and "python" also put
    # their language's quotation marks inside `before` and `after`.
    escapes: Literal["none", "json", "python"] = "none"
    # For "python" only. If this is set, an unescaped apostrophe closes the string only when one of
    # these characters follows it, so that a model's `'it's'` is read as it was meant.
    ended_by: str = ""


class Wraps(NamedTuple):
    """The markers around each type of value. Strings have a `Quote` instead."""

    number: Wrap = Wrap()
    boolean: Wrap = Wrap()
    null: Wrap = Wrap()
    object: Wrap = Wrap()
    array: Wrap = Wrap()

    @classmethod
    def alike(cls, before: str, after: str) -> "Wraps":
        wrap = Wrap(before, after)
        return cls(number=wrap, boolean=wrap, null=wrap, object=wrap, array=wrap)


Literals = tuple[tuple[str, str], ...]  # pairs of the model's spelling and the JSON that it means
JSON_LITERALS: Literals = (("true", "true"), ("false", "false"), ("null", "null"))
PYTHON_LITERALS: Literals = (("True", "true"), ("False", "false"), ("None", "null"))


class Style(NamedTuple):
    """How objects, arrays and the values in them are written.

    Where a field lists several ways, the model may use any of them, and we write the first.
    """

    keys: tuple[Quote, ...]
    strings: tuple[Quote, ...]
    braces: Wrap  # around an object
    brackets: Wrap = Wrap("[", "]")  # around an array
    comma: str = ""  # between two members of an object, or two items of an array
    around: Wraps = Wraps()  # each value but a string
    item: Wrap = Wrap()  # around each item of an array
    member_end: str = ""  # after each value of an object
    literals: Literals = JSON_LITERALS
    # A regex for one character of an unquoted key. Keys that the schema lists are exempt from it.
    key_character: str = r"[^\n]"


JSON = Style(
    keys=(Quote(after="«gap»:«blank»", escapes="json"),),
    strings=(Quote(escapes="json"),),
    braces=Wrap("{«gap»", "«gap»}"),
    brackets=Wrap("[«gap»", "«gap»]"),
    comma="«gap»,«blank»",
)
# For models that write both compact and spaced JSON. The space after a colon or a comma is
# optional, whatever the request's `whitespace` option says.
COMPACT_OR_SPACED_JSON = JSON._replace(
    keys=(Quote(after=":«space»", escapes="json"),), comma=",«space»"
)
# For templates that indent their JSON, which their models may or may not do.
INDENTED_JSON = COMPACT_OR_SPACED_JSON._replace(
    braces=Wrap("{«pad»", "«pad»}"), brackets=Wrap("[«pad»", "«pad»]"), comma=",«pad»"
)
# The strings of Python's keyword arguments.
PYTHON_STRINGS = (Quote(escapes="python", ended_by=",)"), Quote(escapes="json"))
# For models that write containers as JSON or as Python does, or mix the two.
PYTHON_OR_JSON = Style(
    keys=(Quote(after=": ", escapes="json"), Quote(after=": ", escapes="python")),
    strings=(Quote(escapes="json"), Quote(escapes="python")),
    braces=Wrap("{", "}"),
    comma=", ",
    literals=PYTHON_LITERALS + JSON_LITERALS,
)


class Notation(NamedTuple):
    """The syntax of all the calls in a reply, from just after the family's opener.

    The text is `calls.before`, one or more calls with `between` between them, and `calls.after`.
    Each call is the tool's name in one of the `names` wraps, its arguments, and `call_end`.
    """

    names: tuple[Wrap, ...]
    arguments: Style = JSON  # the style of the top-level object of arguments
    nested: Style = JSON  # the style of the objects and arrays inside it
    call_end: str = ""
    between: str | None = None  # None if a reply can have only one call
    calls: Wrap = Wrap()
    # True if the chat template sorts keys, so that the model never sees the schema's order.
    sorts_keys: bool = False
    other_call_ends: tuple[str, ...] = ()  # The model may write one of these for `call_end`.


def tagged(key: Wrap, value: Wrap, end: str = "", literals: Literals = JSON_LITERALS) -> Style:
    """Returns a style in which keys and values are bare text between tags, and `end` follows them.

    All types of value have the same tags, so only the schema tells the string "1" from the number.
    """
    return Style(
        keys=(Quote(*key),),
        strings=(Quote(*value),),
        braces=Wrap(after=end),
        around=Wraps.alike(*value),
        literals=literals,
    )
