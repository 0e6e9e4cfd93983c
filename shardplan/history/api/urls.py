"""Judges URLs, so that the API token goes only where it was meant to."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

_DEFAULT_PORTS = {"https": 443, "http": 80}


class Origin(NamedTuple):
    scheme: str
    host: str  # Empty where the URL has no host that we can be sure of.
    port: int | None


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return Origin("", "", None)
    # URL parsers disagree on the host where these characters appear.
    if re.search(r"[@\\]", parts.netloc):
        return Origin(parts.scheme, "", port)
    return Origin(parts.scheme, parts.hostname or "", port)


def is_safe_for_a_token(url: str) -> bool:
    scheme, host, _ = origin_of(url)
    if not host or "@" in url:
        return False
    return scheme == "https" or (scheme == "http" and _is_loopback(host))


def joined(url: str, link: str) -> str:
    """Where a link in the reply to `url` leads. A broken link leads to no origin."""
    try:
        return urljoin(url, link)
    except ValueError:
        return "invalid:"


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
