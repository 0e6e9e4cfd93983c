"""HTTP with retries. The token goes to the API's own origin and nowhere else."""

import ipaddress
import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from shardplan import __version__
from shardplan.errors import InputError, ServiceError
from shardplan.files import MIB
from shardplan.ingest.buildkite.pace import Pace

DEFAULT_URL = "https://api.buildkite.com/v2"
TOKEN_VARIABLE = "BUILDKITE_API_TOKEN"
MAX_REPLY_BYTES = 256 * MIB
MAX_PAGES = 1000
BACK_OFF_S = (0.5, 1.0, 2.0, 4.0)
TIMEOUTS_S = (10.0, 60.0)  # to connect, and between two reads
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


class Client:
    def __init__(self, api_url: str, token: str, on_wait: Callable[[float], None] = lambda _: None) -> None:
        self.url, self.token = api_url.rstrip("/"), token.strip()
        if not re.fullmatch(r"[!-~]+", self.token):
            problem = "holds a space or a special character" if self.token else "is not set"
            raise InputError(
                f"{TOKEN_VARIABLE} {problem}", hint="Set it to a token with read_builds and read_build_logs."
            )
        scheme, host, _ = _origin(self.url)
        if not host or "@" in self.url or not (scheme == "https" or (scheme == "http" and _is_loopback(host))):
            raise InputError(
                "must be an https URL, with no user name", place="--api-url", hint=f"Such as {DEFAULT_URL}."
            )
        self.pace = Pace(on_wait)
        self._local = threading.local()

    def stream(self, path: str, scope: str, read: Callable[[Iterator[bytes]], Result], accept: str = "*/*") -> Result:
        """`read` starts again from the first byte if the connection is cut."""
        return self._get(f"{self.url}/{path}", scope, lambda reply: read(self._chunks(reply)), accept)

    def json(self, path: str, scope: str, query: Mapping[str, object] | None = None) -> Any:
        return self._get(self._address(path, query), scope, self._parsed, "application/json")[0]

    def items(self, path: str, scope: str, query: Mapping[str, object] | None = None) -> Iterator[Any]:
        """Follows both kinds of paging: the Link header, and `links.next` in the body."""
        url, seen = self._address(path, {"per_page": 100, **(query or {})}), set[str]()
        while url:
            if url in seen or len(seen) >= MAX_PAGES:
                raise ServiceError("its pages never end", place=self._shown(url), hint="Try again later.")
            seen.add(url)
            page, following = self._get(url, scope, self._parsed, "application/json")
            if isinstance(page, dict):
                links = page.get("links")
                page, following = (
                    page.get("items"),
                    (links.get("next") if isinstance(links, dict) else None) or following,
                )
            if not isinstance(page, list):
                raise ServiceError("did not answer with a list", place=self._shown(url), hint="Check --api-url.")
            yield from page
            url = _joined(url, str(following)) if following else ""
            if url and _origin(url) != _origin(self.url):
                message = f"its next page is on another host, {self.scrubbed(_origin(url)[1])}"
                raise ServiceError(message, place=self.url, hint="The token was not sent there. Check --api-url.")

    def scrubbed(self, text: str) -> str:
        return text.replace(self.token, "[token]")

    def _address(self, path: str, query: Mapping[str, object] | None) -> str:
        return f"{self.url}/{path}" + (f"?{urlencode(query, doseq=True)}" if query else "")

    def _shown(self, url: str) -> str:
        return self.scrubbed(url.partition("?")[0])

    def _get(self, url: str, scope: str, read: Callable[[requests.Response], Result], accept: str) -> Result:
        pauses, throttled = iter(BACK_OFF_S), 0
        while True:
            try:
                with self._open(url, accept) as reply:
                    self._check(reply, url, scope)
                    return read(reply)
            except (_TryAgain, requests.RequestException) as error:
                throttled += isinstance(error, _Throttled)
                pause = 0.0 if isinstance(error, _Throttled) and throttled < _MOST_429S else next(pauses, None)
                if pause is None or self.pace.stopped.wait(pause):
                    cause = str(error) if isinstance(error, _TryAgain) else f"no whole answer ({type(error).__name__})"
                    hint = "Check the network and --api-url, then run it again; it resumes."
                    raise Unavailable(f"{cause}, on every attempt", place=self._shown(url), hint=hint) from None

    def _open(self, url: str, accept: str) -> requests.Response:
        if not hasattr(self._local, "session"):
            self._local.session = _Session()
        is_ours = True
        for _ in range(_MOST_REDIRECTS):
            is_ours = is_ours and _origin(url) == _origin(self.url)
            headers = {"Accept": accept, "User-Agent": f"shardplan/{__version__}"}
            reply = self._send(url, headers | ({"Authorization": f"Bearer {self.token}"} if is_ours else {}), is_ours)
            if not reply.is_redirect:
                if not is_ours and reply.status_code in (401, 403):
                    raise _TryAgain(f"its download link answered {reply.status_code}")
                return reply
            reply.close()
            url = _joined(url, reply.headers["Location"])
        raise _TryAgain("too many redirects")

    def _send(self, url: str, headers: dict[str, str], is_ours: bool) -> requests.Response:
        answered: Mapping[str, str] = {}
        if is_ours:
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
        status, place = reply.status_code, self._shown(url)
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

    def _parsed(self, reply: requests.Response) -> tuple[Any, str | None]:
        body = bytearray()
        for chunk in self._chunks(reply):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ServiceError(f"answered with over {MAX_REPLY_BYTES // MIB} MiB", place=self._shown(reply.url))
        try:
            return json.loads(body), reply.links.get("next", {}).get("url")
        except (ValueError, RecursionError):
            raise _TryAgain("the answer is not JSON") from None


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Redirects are ours to follow."""


def _joined(url: str, link: str) -> str:
    try:
        return urljoin(url, link)
    except ValueError:
        return "invalid:"


def _origin(url: str) -> tuple[str, str, int | None]:
    try:
        parts = urlsplit(url)
        # URL parsers disagree on the host where these appear.
        host = "" if re.search(r"[@\\]", parts.netloc) else parts.hostname or ""
        return parts.scheme, host, parts.port or {"https": 443, "http": 80}.get(parts.scheme)
    except ValueError:
        return "", "", None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
