"""Reads a `redis://` or `rediss://` URL. No message quotes it, since a mistyped one may have its password anywhere."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

from .store import StoreError

_DEFAULT_PORT = 6379
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")  # As redis-py spells them.
_MALFORMED = (
    "SHARDPLAN_SHARE is not of the form redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], "
    f"with / ? # @ [ ] and % in the password percent-encoded. Only rediss:// takes options: {', '.join(_TLS_FILES)}"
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
        self.uses_tls = parts.scheme == "rediss"
        if options.keys() - set(_TLS_FILES) or (options and not self.uses_tls):
            raise StoreError(_MALFORMED)
        self.host = parts.hostname
        self.authorities, self.certificate, self.key = map(options.get, _TLS_FILES)
        if self.key and not self.certificate:
            raise StoreError("SHARDPLAN_SHARE has ssl_keyfile, but no ssl_certfile")
        self.database = int(parts.path.strip("/") or 0)
        # As in redis-cli, a lone word before the @ is the password.
        self.credentials = [_Secret(unquote_to_bytes(word)) for word in (parts.username, parts.password) if word]
