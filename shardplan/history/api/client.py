"""HTTP with retries. The token goes to the API's own origin and nowhere else.

Retries and redirects are done here. urllib3's retries do not cover a reply that is cut off, and would pass by `Pace`.
requests reads all of a redirect's body, however long.
"""

import ipaddress
import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from shardplan import __version__
from shardplan.errors import InputError, ServiceError
from shardplan.files import MIB
from shardplan.history.api.pace import Pace

DEFAULT_URL = "https://api.buildkite.com/v2"
TOKEN_VARIABLE = "BUILDKITE_API_TOKEN"
BACK_OFF_S = (0.5, 1.0, 2.0, 4.0)  # The pause before each further attempt.
TIMEOUTS_S = (10.0, 60.0)  # To connect, and between two reads.
_DEFAULT_PORTS = {"https": 443, "http": 80}
_PAGE_SIZE = 100  # The most that Buildkite allows.

# These keep a faulty server from holding us, or filling our memory, for ever.
MAX_REPLY_BYTES = 256 * MIB
MAX_PAGES = 1000
_MOST_429S = 8
_MOST_REDIRECTS = 5

Result = TypeVar("Result")


class NotFound(ServiceError):
    pass


class Forbidden(ServiceError):
    pass


class Unavailable(ServiceError):
    """It failed on every attempt."""


class _TryAgain(Exception):
    pass


class _Throttled(_TryAgain):
    pass


class _JsonReply(NamedTuple):
    body: Any
    next_link: str | None  # From the Link header.


class Client:
    def __init__(self, api_url: str, token: str, on_wait: Callable[[float], None] = lambda _: None) -> None:
        self.url = api_url.rstrip("/")
        self.token = token.strip()
        if not re.fullmatch(r"[!-~]+", self.token):
            problem = "holds a space or a special character" if self.token else "is not set"
            hint = "Set it to a token with read_builds and read_build_logs."
            raise InputError(f"{TOKEN_VARIABLE} {problem}", hint=hint)
        if not _is_safe_for_a_token(self.url):
            hint = f"Such as {DEFAULT_URL}."
            raise InputError("must be an https URL, with no user name", place="--api-url", hint=hint)
        self.pace = Pace(on_wait)
        self._local = threading.local()

    def stream(self, path: str, scope: str, read: Callable[[Iterator[bytes]], Result], accept: str = "*/*") -> Result:
        """`read` starts again from the first byte if the connection is cut."""

        def read_body(reply: requests.Response) -> Result:
            return read(self._chunks(reply))

        return self._get(f"{self.url}/{path}", scope, read_body, accept)

    def json(self, path: str, scope: str, query: Mapping[str, object] | None = None) -> Any:
        return self._get(self._address(path, query), scope, self._parsed, "application/json").body

    def items(self, path: str, scope: str, query: Mapping[str, object] | None = None) -> Iterator[Any]:
        """Follows both kinds of paging: the Link header, and `links.next` in the body."""
        url = self._address(path, {"per_page": _PAGE_SIZE, **(query or {})})
        seen: set[str] = set()
        while url not in seen and len(seen) < MAX_PAGES:
            seen.add(url)
            items, next_link = self._page(url, scope)
            yield from items
            if not next_link:
                return
            url = joined(url, str(next_link))
            if _origin_of(url) != _origin_of(self.url):
                message = f"its next page is on another host, {self._scrubbed(_origin_of(url).host)}"
                raise ServiceError(message, place=self.url, hint="The token was not sent there. Check --api-url.")
        raise ServiceError("its pages never end", place=self._shown(url), hint="Try again later.")

    def _page(self, url: str, scope: str) -> tuple[list[Any], object]:
        """The page's items, and its link to the next."""
        body, next_link = self._get(url, scope, self._parsed, "application/json")
        items = body
        if isinstance(body, dict):
            items = body.get("items")
            if isinstance(body.get("links"), dict):
                next_link = body["links"].get("next") or next_link
        if not isinstance(items, list):
            raise ServiceError("did not answer with a list", place=self._shown(url), hint="Check --api-url.")
        return items, next_link

    def _scrubbed(self, text: str) -> str:
        return text.replace(self.token, "[token]")

    def _address(self, path: str, query: Mapping[str, object] | None) -> str:
        if not query:
            return f"{self.url}/{path}"
        return f"{self.url}/{path}?{urlencode(query, doseq=True)}"

    def _shown(self, url: str) -> str:
        return self._scrubbed(url.partition("?")[0])

    def _get(self, url: str, scope: str, read: Callable[[requests.Response], Result], accept: str) -> Result:
        pauses = iter(BACK_OFF_S)
        times_throttled = 0
        while True:
            try:
                with self._open(url, accept) as reply:
                    self._check(reply, url, scope)
                    return read(reply)
            except (_TryAgain, requests.RequestException) as error:
                if isinstance(error, _Throttled):
                    times_throttled += 1
                # After a 429, `pace` does the waiting, and the attempt does not count.
                is_free = isinstance(error, _Throttled) and times_throttled < _MOST_429S
                pause = 0.0 if is_free else next(pauses, None)
                if pause is None or self.pace.stopped.wait(pause):
                    cause = str(error) if isinstance(error, _TryAgain) else f"no whole answer ({type(error).__name__})"
                    hint = "Check the network and --api-url, then run it again; it resumes."
                    raise Unavailable(f"{cause}, on every attempt", place=self._shown(url), hint=hint) from None

    def _open(self, url: str, accept: str) -> requests.Response:
        """Follows redirects. Once one has left the API's origin, no later request carries the token."""
        is_ours = True
        for _ in range(_MOST_REDIRECTS):
            is_ours = is_ours and _origin_of(url) == _origin_of(self.url)
            reply = self._send(url, accept, is_ours=is_ours)
            if not reply.is_redirect:
                if not is_ours and reply.status_code in (401, 403):
                    raise _TryAgain(f"its download link answered {reply.status_code}")
                return reply
            reply.close()
            url = joined(url, reply.headers["Location"])
        raise _TryAgain("too many redirects")

    def _send(self, url: str, accept: str, *, is_ours: bool) -> requests.Response:
        if not hasattr(self._local, "session"):
            self._local.session = Session()
        headers = {"Accept": accept, "User-Agent": f"shardplan/{__version__}"}
        answered: Mapping[str, str] = {}
        if is_ours:
            headers["Authorization"] = f"Bearer {self.token}"
            self.pace.before_request()
        try:
            if self.pace.stopped.is_set():
                raise _TryAgain("stopped")
            # Any `auth` keeps requests from putting ~/.netrc's login in the token's place.
            reply: requests.Response = self._local.session.get(
                url,
                headers=headers,
                auth=lambda request: request,
                stream=True,
                timeout=TIMEOUTS_S,
                allow_redirects=False,
            )
            answered = reply.headers
            return reply
        finally:
            if is_ours:
                self.pace.after_request(answered)

    def _check(self, reply: requests.Response, url: str, scope: str) -> None:
        status = reply.status_code
        place = self._shown(url)
        if status == 429:
            reset = re.search(rb'"reset"\s*:\s*"?([\d.]+)', next(reply.iter_content(4096), b""))
            self.pace.told_to_wait(reply.headers, reset[1].decode() if reset else None)
            raise _Throttled("429, over the rate limit")
        if status >= 500 or status == 408:
            raise _TryAgain(f"Buildkite answered {status}")
        if status == 401:
            raise ServiceError("401, Buildkite rejected the token", hint=f"Set {TOKEN_VARIABLE} to a valid API token.")
        if status == 403:
            hint = f"Give the token the {scope} scope, and access to this organization."
            raise Forbidden("403, the token may not read it", place=place, hint=hint)
        if status in (404, 410):
            hint = "Check the organization and pipeline slugs, and that the token's user can see the pipeline."
            raise NotFound(f"{status}, not found", place=place, hint=hint)
        if status != 200:
            raise ServiceError(f"Buildkite answered {status}", place=place, hint="Check the options and --api-url.")

    def _chunks(self, reply: requests.Response) -> Iterator[bytes]:
        """A MiB at a time, as from a file, however the server cuts its reply. Readers judge a format by the first."""
        held = bytearray()
        for piece in reply.iter_content(MIB):
            if self.pace.stopped.is_set():
                raise _TryAgain("stopped")
            held += piece
            while len(held) >= MIB:
                yield bytes(held[:MIB])
                del held[:MIB]
        if held:
            yield bytes(held)

    def _parsed(self, reply: requests.Response) -> _JsonReply:
        body = bytearray()
        for chunk in self._chunks(reply):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ServiceError(f"answered with over {MAX_REPLY_BYTES // MIB} MiB", place=self._shown(reply.url))
        try:
            return _JsonReply(json.loads(body), reply.links.get("next", {}).get("url"))
        except (ValueError, RecursionError):
            raise _TryAgain("the answer is not JSON") from None


class Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Redirects are ours to follow."""


class _Origin(NamedTuple):
    scheme: str
    host: str  # Empty where the URL has no host that we can be sure of.
    port: int | None


def _origin_of(url: str) -> _Origin:
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return _Origin("", "", None)
    # URL parsers disagree on the host where these characters appear.
    if re.search(r"[@\\]", parts.netloc):
        return _Origin(parts.scheme, "", port)
    return _Origin(parts.scheme, parts.hostname or "", port)


def _is_safe_for_a_token(url: str) -> bool:
    scheme, host, _ = _origin_of(url)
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
