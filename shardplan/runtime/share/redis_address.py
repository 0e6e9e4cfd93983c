"""Reads a `redis://` or `rediss://` URL. No message quotes it, since a mistyped one may have its password anywhere."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

from .store import StoreError

_DEFAULT_PORT = 6379
_CERTIFICATES = "ssl_ca_certs"  # As redis-py spells it.
_MALFORMED = (
    f"SHARDPLAN_SHARE is not of the form redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE][?{_CERTIFICATES}=FILE], "
    "with / ? # @ [ ] and % in the password percent-encoded"
)


class _Secret(bytes):
    """A time-out or Ctrl-C may end a test in mid-claim, and pytest then prints the variables of each frame."""

    def __repr__(self) -> str:
        return "<hidden>"


class RedisAddress:
    """It is no dataclass, so that a traceback cannot show the password."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self.port = parts.port or _DEFAULT_PORT
            options = dict(parse_qsl(parts.query))
        except ValueError:
            raise StoreError(_MALFORMED) from None
        has_a_plain_path = re.fullmatch(r"/?|/[0-9]+/?", parts.path)
        if not parts.hostname or not has_a_plain_path or parts.fragment or "@" in parts.query:
            raise StoreError(_MALFORMED)
        if options.keys() - {_CERTIFICATES}:
            raise StoreError(_MALFORMED)
        self.host = parts.hostname
        self.uses_tls = parts.scheme == "rediss"
        self.certificates = options.get(_CERTIFICATES)
        self.database = int(parts.path.strip("/") or 0)
        # As in redis-cli, a lone word before the @ is the password.
        self.credentials = [_Secret(unquote_to_bytes(word)) for word in (parts.username, parts.password) if word]
