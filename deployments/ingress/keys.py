"""Where API keys come from, what stands beside them, and when they are needed."""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployments.protocol.callers import ANONYMOUS, UNNAMED

if TYPE_CHECKING:  # it loads Ray, which the HTTP routes do without
    from deployments.config import Settings

VARIABLE = "STRICTSERVE_API_KEYS"

_SETTING = re.compile(r"[a-z_]+=[^=]+")  # not a key in base 64, which has `=` only at its end
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_COUNT = re.compile(r"[1-9][0-9]{0,14}")


class Limits(NamedTuple):
    """For the whole service, and for all keys of one name together."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent_requests: int | None = None


NO_LIMITS = Limits()
_SETTINGS = ("name", *Limits._fields)


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)
    name: str = UNNAMED
    limits: Limits = NO_LIMITS


def load_keys(settings: "Settings", host: str) -> list[Key]:
    """Raises ValueError rather than leave a server open by accident. No error quotes a key."""
    keys = read_keys(settings.api_key_file)
    if not (keys or settings.allow_anonymous or _is_loopback(host)):
        raise ValueError(
            f"listening on {host} needs an API key: set {VARIABLE} or api_key_file, "
            "or opt out with allow_anonymous"
        )
    _check_agreement(keys)
    return keys


def read_keys(path: Path | None) -> list[Key]:
    """Those in the variable, then those in the file. Raises ValueError."""
    keys = list(_in_variable(os.environ.get(VARIABLE, "")))
    if path:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"api_key_file {path} cannot be read as UTF-8: {error}") from None
        if not (listed := list(_in_file(text, f"api_key_file {path}"))):
            raise ValueError(f"api_key_file {path} holds no keys")
        keys += listed
    return keys


def _in_variable(text: str) -> Iterator[Key]:
    """Spaces separate keys as commas do, and a setting belongs to the key before it."""
    entries: list[list[str]] = []
    for word in text.replace(",", " ").split():
        if entries and _SETTING.fullmatch(word):
            entries[-1].append(word)
        else:
            entries.append([word])
    for number, (secret, *words) in enumerate(entries, 1):
        yield _key(secret, words, f"{VARIABLE}, key {number}")


def _in_file(text: str, file: str) -> Iterator[Key]:
    """A line with no setting is a key as it stands, with any spaces inside it."""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            secret, *words = line.split()
            if not any(map(_SETTING.fullmatch, words)):
                secret, words = line, []
            yield _key(secret, words, f"{file}, line {number}")


def _key(secret: str, words: list[str], place: str) -> Key:
    if secret.startswith(tuple(f"{setting}=" for setting in _SETTINGS)):
        raise ValueError(f"{place}: the key must come before its settings")
    if not words:
        return Key(secret)
    given = dict(word.partition("=")[::2] for word in words)
    if len(given) < len(words) or given.keys() - _SETTINGS:
        known = ", ".join(f"{setting}=" for setting in _SETTINGS)
        raise ValueError(f"{place}: only these may follow a key, once each: {known}")
    name = given.pop("name", "")
    if not _NAME.fullmatch(name):
        raise ValueError(f"{place}: it needs name=, with up to 64 letters, digits, '.', '_' or '-'")
    if name in (secret, UNNAMED, ANONYMOUS.name):
        raise ValueError(f"{place}: a name cannot be the key, {UNNAMED!r} or {ANONYMOUS.name!r}")
    for setting, value in given.items():
        if not _COUNT.fullmatch(value):
            raise ValueError(f"{place}: {setting} must be a whole number above 0")
    return Key(secret, name, Limits(**{setting: int(value) for setting, value in given.items()}))


def _check_agreement(keys: Iterable[Key]) -> None:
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
