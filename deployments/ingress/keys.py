"""Where API keys come from, and when they are needed."""

import ipaddress
import os

from deployments.config import Settings

VARIABLE = "STRICTSERVE_API_KEYS"


def load_keys(settings: Settings, host: str) -> list[str]:
    """Raises ValueError rather than leave a server open by accident."""
    keys = os.environ.get(VARIABLE, "").replace(",", " ").split()
    if path := settings.api_key_file:
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            raise ValueError(f"api_key_file {path} cannot be read as UTF-8: {error}") from None
        if not (listed := [line for line in lines if line and not line.startswith("#")]):
            raise ValueError(f"api_key_file {path} holds no keys")
        keys += listed
    if not (keys or settings.allow_anonymous or _is_loopback(host)):
        raise ValueError(
            f"listening on {host} needs an API key: set {VARIABLE} or api_key_file, "
            "or opt out with allow_anonymous"
        )
    return keys


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
