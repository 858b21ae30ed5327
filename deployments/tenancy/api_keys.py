"""Reads API keys, with their names and limits, from the environment and from a file."""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployments.protocol.tenant import ANONYMOUS, UNNAMED

if TYPE_CHECKING:  # it loads Ray, which the HTTP routes do without
    from deployments.config import Settings

VARIABLE = "STRICTSERVE_API_KEYS"

MIN_KEY_AFTER_SETTING_CHARS = 16

_SETTING = re.compile(r"[A-Za-z_-]+=[^=]+")  # A key in base 64 has `=` only at its end.
# Matches a separator such as `---`, a word in quotes or brackets, and an unexpanded variable.
_NOT_A_KEY = re.compile(r"""[\W_]+|["'\[<].*["'\]>]|\$[A-Z_0-9]+|\$[{(].*""")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_LIMIT_VALUE = re.compile(r"[1-9][0-9]{0,14}")


class Limits(NamedTuple):
    """A tenant's limits. They hold for the whole service, and for all its keys together."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent_requests: int | None = None


NO_LIMITS = Limits()
_SETTING_NAMES = ("name", *Limits._fields)


@dataclass(frozen=True)
class ApiKey:
    secret: str = field(repr=False)
    name: str = UNNAMED
    limits: Limits = NO_LIMITS


def load_keys(settings: "Settings", host: str) -> list[ApiKey]:
    """Raises ValueError rather than leave a server open by accident. No error quotes a key."""
    keys = read_keys(settings.api_key_file)
    if not (keys or settings.allow_anonymous or _is_loopback(host)):
        raise ValueError(
            f"listening on {host} needs an API key: set {VARIABLE} or api_key_file, "
            "or opt out with allow_anonymous"
        )
    _check_consistency(keys)
    return keys


def read_keys(path: Path | None) -> list[ApiKey]:
    """The keys in the variable, then those in the file. Raises ValueError."""
    keys = []
    if (variable := os.environ.get(VARIABLE, "")).strip():
        keys += _parse(variable, VARIABLE, splits_at_commas=True)
    if path:
        try:
            text = path.read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"api_key_file {path} cannot be read as UTF-8: {error}") from None
        keys += _parse(text, f"api_key_file {path}", splits_at_commas=False)
    return keys


def _parse(text: str, source: str, splits_at_commas: bool) -> list[ApiKey]:
    """Each line is blank, a comment, or one key with its settings."""
    keys: list[ApiKey] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.removeprefix("\ufeff").strip()
        if not line or line.startswith("#"):
            continue
        location = f"{source}, line {number}"
        keys += (
            _parse_comma_separated(line, location)
            if splits_at_commas
            else [_parse_key(line, location)]
        )
    if not keys:
        raise ValueError(f"{source} holds no keys")
    return keys


def _parse_comma_separated(line: str, line_location: str) -> Iterator[ApiKey]:
    """Refuses a word that may be the end of a setting, as in `name=a,b` or `=2,000,000`."""
    follows_setting = False
    for number, entry in enumerate(filter(str.strip, line.split(",")), 1):
        location = f"{line_location}, key {number}"
        key = _parse_key(entry, location)
        is_doubtful = key.name == UNNAMED or key.secret.isdigit()
        if follows_setting and is_doubtful and len(key.secret) < MIN_KEY_AFTER_SETTING_CHARS:
            raise ValueError(
                f"{location}: it looks like the end of the setting before it, and a setting cannot "
                f"hold a comma. If it is a key, give it {MIN_KEY_AFTER_SETTING_CHARS} characters "
                "or more, or a line of its own"
            )
        follows_setting = key.name != UNNAMED
        yield key


def _parse_key(entry: str, location: str) -> ApiKey:
    secret, *words = entry.split()
    if any(word.startswith("#") for word in (secret, *words)):
        raise ValueError(f"{location}: a comment needs a line of its own")
    if "," in entry:
        raise ValueError(
            f"{location}: a key or a setting cannot hold a comma. Write one key a line"
        )
    if _SETTING.fullmatch(secret) or secret.startswith(
        tuple(f"{each}=" for each in _SETTING_NAMES)
    ):
        raise ValueError(f"{location}: the key must come before its settings")
    if _NOT_A_KEY.fullmatch(secret) or not secret.isprintable():
        raise ValueError(
            f"{location}: this is not a key. Remove any quotes, brackets, unexpanded variable or "
            "invisible character"
        )
    return _named_key(secret, words, location) if words else ApiKey(secret)


def _named_key(secret: str, words: list[str], location: str) -> ApiKey:
    given = {setting: value for setting, _, value in (word.partition("=") for word in words)}
    if len(given) < len(words) or given.keys() - _SETTING_NAMES:
        known = ", ".join(f"{setting}=VALUE" for setting in _SETTING_NAMES)
        raise ValueError(
            f"{location}: only these may follow a key, once each and with no space inside: {known}"
        )
    name = given.pop("name", "")
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{location}: it needs name=, with up to 64 letters, digits, '.', '_' or '-'"
        )
    if name in (secret, UNNAMED, ANONYMOUS.name):
        raise ValueError(f"{location}: a name cannot be the key, {UNNAMED!r} or {ANONYMOUS.name!r}")
    for setting, value in given.items():
        if not _LIMIT_VALUE.fullmatch(value):
            raise ValueError(f"{location}: {setting} must be a whole number above 0")
    return ApiKey(secret, name, Limits(**{setting: int(value) for setting, value in given.items()}))


def _check_consistency(keys: Iterable[ApiKey]) -> None:
    names: dict[str, str] = {}
    limits: dict[str, Limits] = {}
    for key in keys:
        if (first := names.setdefault(key.secret, key.name)) != key.name:
            raise ValueError(f"one API key is listed as both {first!r} and {key.name!r}")
        if limits.setdefault(key.name, key.limits) != key.limits:
            raise ValueError(f"the API keys named {key.name!r} must all have the same limits")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
