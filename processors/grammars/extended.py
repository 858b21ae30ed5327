"""Prepares *extended* grammars, which llguidance reads for itself, and loads them.

A grammar is extended if it goes beyond what `rules.py` can say of a text: it has `%json`, `[lazy]`
or another of llguidance's additions to Lark, or it names a token of the model.

Three things are changed before llguidance sees it:

- Forcing is turned off. llguidance computes a forced run in one go, and a run may have no end, as
  in `/a+/ "a"`. Without forcing, its limits bound the work on each mask.
- Captures are removed. Nothing reads them, and they can take memory quadratic in the reply.
- Tokens' names become ids, because our tokenizers hide the names. Only a replica can do this.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from processors.backends import llguidance_loader
from processors.errors import SchemaCode, SchemaError, shorten, show
from processors.grammars.reader import TOKEN_REFERENCE, line_and_column
from processors.tokens.vocabulary import Vocabulary

LIMITS = LLParserLimits(
    max_items_in_row=50_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=2_000_000,  # `&` and `~` can make a lexer state arbitrarily costly.
    step_max_items=100_000,
    max_grammar_size=2_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
# llguidance recurses through rules, groups and `$ref`s, and a stack overflow kills the process.
# Each level has a colon or an opening bracket, so their number sizes the stack. A replica has twice
# the sandbox's, so that a grammar which overflows all the same does so in the sandbox.
SANDBOX_STACK_BYTES_PER_LEVEL = 8 << 10
REPLICA_STACK_BYTES_PER_LEVEL = 2 * SANDBOX_STACK_BYTES_PER_LEVEL
MAX_LEVELS = 50_000

_NO_FORCING = {"lark_grammar": '%llguidance {"no_forcing": true}\nstart: ""'}  # It applies to all.
_ANY_VOCABULARY_TOKEN = "<[0]>"

_STRING_OR_REGEX = r'"(?:\\.|[^"\\])*"|/(?:\\.|[^/\\])+/'
# Strings, regexes and comments are matched so that nothing inside them is taken for syntax.
_SYNTAX = re.compile(
    rf"{_STRING_OR_REGEX}|(?:#|//)[^\n]*|(?P<token>{TOKEN_REFERENCE})"
    rf'|\[(?P<attributes>(?:{_STRING_OR_REGEX}|[^][\n"/])*)\](?=[ \t]*:)'
    r"|(?P<extension>%(?:json|regex|lark|if)\b|%llguidance\s*\{\s*(?=\")|::|[&@]|~(?![ \t]*\d))"
)
_ATTRIBUTE = re.compile(rf'\s*(?P<name>\w*)(?:{_STRING_OR_REGEX}|[^,"/])*')
_TOKEN_IDS = re.compile(r"<\[(\*|\^?\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*)\]>")
_ERROR_POSITION = re.compile(r"^(?:at )?(\d+)\((\d+)\): ")
_LIMIT_ERROR = re.compile(r"too (?:big|large|many|deep)|fuel|symbols\.len", re.IGNORECASE)


class Extended(NamedTuple):
    grammars: list[Any]  # llguidance's list: the first is the reply's, and may refer to the others
    token_positions: dict[str, str]  # each reference to a token, and where the client wrote it
    has_max_tokens: bool

    @property
    def depends_on_tokens(self) -> bool:
        """Whether a text alone cannot tell if a reply fits, because its tokens matter."""
        return bool(self.token_positions) or self.has_max_tokens


def uses_extensions(lark: str) -> bool:
    return is_grammar_list(lark) or any(match.lastgroup for match in _SYNTAX.finditer(lark))


def is_grammar_list(text: str) -> bool:
    return text.lstrip().startswith("{")


def read(text: str) -> Extended:
    """Takes Lark, or the JSON `{"grammars": [...]}`. Raises SchemaError. Run it in a sandbox."""
    token_positions: dict[str, str] = {}
    attribute_names: set[str] = set()

    def without_captures(match: re.Match[str]) -> str:
        if match["token"] and match[0] not in token_positions:
            token_positions[match[0]] = line_and_column(match.string[: match.start()])
        if not match["attributes"]:
            return match[0]
        attributes = [each for each in _ATTRIBUTE.finditer(match["attributes"]) if each[0]]
        attribute_names.update(each["name"] for each in attributes)
        kept = [each[0] for each in attributes if each["name"] not in ("capture", "stop_capture")]
        # The padding keeps the columns that llguidance's errors give.
        return (f"[{','.join(kept)}]" if kept else "").ljust(len(match[0]))

    grammars = _grammar_list(text) if is_grammar_list(text) else [{"lark_grammar": text}]
    grammars = _rewritten(grammars, without_captures)
    extended = Extended(grammars, token_positions, "max_tokens" in attribute_names)
    matcher = load_bytewise(extended)
    matcher.compute_bitmask()
    if "NoExtension" in matcher.get_error():
        raise SchemaError("unsatisfiable_schema", "no text matches the grammar")
    if matcher.is_error():
        raise _refusal(matcher.get_error())
    return extended


def load_bytewise(extended: Extended) -> LLMatcher:
    """Loads the grammar with no model: each byte is a token, and so is any token that it names."""
    grammars = _with_tokens(extended, lambda token: _ANY_VOCABULARY_TOKEN.ljust(len(token)))
    return _load(grammars, byte_tokenizer(), SANDBOX_STACK_BYTES_PER_LEVEL)


def load(extended: Extended, vocabulary: Vocabulary) -> LLMatcher:
    """Raises SchemaError if the grammar names a token that the model does not have."""
    ids_by_name = {name: token for token, name in vocabulary.controls.items()}

    @cache
    def as_ids(reference: str) -> str:
        name = reference.removeprefix("!")
        if (ids := _token_ids(name, ids_by_name, vocabulary)) is None:
            position = extended.token_positions[reference]
            raise SchemaError("invalid_schema", f"{position}: the model has no token {show(name)}")
        return f"<[{ids}]>" if name == reference else f"<[^{ids}]>"

    return _load(
        _with_tokens(extended, as_ids), vocabulary.ll_tokenizer, REPLICA_STACK_BYTES_PER_LEVEL
    )


@cache
def byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


def _token_ids(name: str, ids_by_name: dict[str, int], vocabulary: Vocabulary) -> str | None:
    """Returns what goes between llguidance's `<[` and `]>`, or None if there is no such token."""
    if ids := _TOKEN_IDS.fullmatch(name):
        highest = max(map(int, re.findall(r"\d+", name)), default=0)
        return ids[1] if highest < vocabulary.size else None
    if name in ids_by_name:
        return str(ids_by_name[name])
    text_tokens = vocabulary.tokens_equal_to(name.encode(errors="surrogatepass"))
    return ",".join(map(str, text_tokens)) if text_tokens else None


def _grammar_list(text: str) -> list[Any]:
    try:
        grammars = json.loads(text).get("grammars")
    except json.JSONDecodeError as error:
        detail = f"line {error.lineno}, column {error.colno}: this is not JSON: {error.msg}"
        raise SchemaError("invalid_schema", detail) from None
    except (RecursionError, ValueError):
        raise SchemaError("schema_too_complex", "its JSON is too deep or too long") from None
    if not (grammars and isinstance(grammars, list)):
        detail = 'line 1, column 1: a grammar in JSON needs a list of one or more "grammars"'
        raise SchemaError("invalid_schema", detail)
    return grammars


def _with_tokens(extended: Extended, replace: Callable[[str], str]) -> list[Any]:
    if not extended.token_positions:
        return extended.grammars
    return _rewritten(
        extended.grammars, lambda each: replace(each[0]) if each["token"] else each[0]
    )


def _rewritten(grammars: list[Any], replace: Callable[[re.Match[str]], str]) -> list[Any]:
    """Replaces each match of `_SYNTAX`, in those of the grammars that are Lark."""

    def rewrite(grammar: Any) -> Any:
        match grammar:
            case {"lark_grammar": str(lark)}:
                return grammar | {"lark_grammar": _SYNTAX.sub(replace, lark)}
            case dict():
                return grammar
        raise SchemaError("invalid_schema", 'each of the "grammars" must be an object')

    return list(map(rewrite, grammars))


def _load(grammars: list[Any], tokenizer: LLTokenizer, bytes_per_level: int) -> LLMatcher:
    text = json.dumps({"grammars": [*grammars, _NO_FORCING]})
    if (levels := sum(map(text.count, ":([{"))) > MAX_LEVELS:
        detail = f"the grammar has more than {MAX_LEVELS:,} colons and opening brackets"
        raise SchemaError("schema_too_complex", detail)
    matcher = llguidance_loader.with_stack(
        levels * bytes_per_level, lambda: LLMatcher(tokenizer, text, log_level=0, limits=LIMITS)
    )
    if matcher.is_error():
        raise _refusal(matcher.get_error())
    return matcher


def _refusal(error: str) -> SchemaError:
    """Words llguidance's error as ours. Its later lines quote the grammar, or a regex's fault."""
    first_line, *later_lines = error.splitlines()
    causes = [line.removeprefix("error:") for line in later_lines if line.startswith("error:")]
    detail = _ERROR_POSITION.sub(r"line \1, column \2: ", first_line) + "".join(causes)
    code: SchemaCode = "invalid_schema"
    if "Unsatisfiable schema" in detail:
        code = "unsatisfiable_schema"
    elif _LIMIT_ERROR.search(detail):
        code = "schema_too_complex"
    return SchemaError(code, shorten(detail, 400))
