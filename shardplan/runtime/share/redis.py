"""A store in Redis or Valkey, with the little of its protocol that this needs. A test image has no client library.

Invariant: no message or traceback shows any part of the URL, since a mistyped one may have its password anywhere.
"""

from __future__ import annotations

import os
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

from ..job import Clock
from .stores import KEEP_S, StoreError

TIMEOUT_S = 5  # For connecting, and again for each exchange. A healthy server needs a thousandth of it.
_MAX_REPLY_BYTES = 16 << 20
_WRONG_HOST = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_TRIES = 2  # Every call may be repeated, so a second one learns what a lost reply said.
_NAMES_IN_A_READ = 1000
_DEFAULT_PORT = 6379
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")  # As redis-py spells them.
_MALFORMED_URL = (
    "SHARDPLAN_SHARE is not of the form redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], "
    f"with / ? # @ [ ] and % in the password percent-encoded. Only rediss:// takes options: {', '.join(_TLS_FILES)}"
)


class RedisStore:
    """A step's names are the fields of one hash, so they expire or are evicted together."""

    def __init__(self, url: str, space: str) -> None:
        self._address = RedisAddress(url)
        self._key = f"shardplan:{space}"
        self._connection: Connection | None = None

    def put_if_absent(self, name: str, value: str) -> str:
        key = self._key
        commands = [["HSETNX", key, name, value], ["EXPIRE", key, str(KEEP_S)], ["HGET", key, name]]
        replies = self._exchange([["MULTI"], *commands, ["EXEC"]])[-1]
        if not isinstance(replies, list) or not replies or type(replies[-1]) is not str:
            raise StoreError("Redis gave no clear answer", may_have_written=True)
        return replies[-1]

    def read(self, names: Sequence[str]) -> list[str | None]:
        values = []
        for at in range(0, len(names), _NAMES_IN_A_READ):
            some = names[at : at + _NAMES_IN_A_READ]
            (replies,) = self._exchange([["HMGET", self._key, *some]])
            if not isinstance(replies, list) or len(replies) != len(some):
                raise StoreError("Redis gave no clear answer")
            values += replies
        return values

    def close(self) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.close()
        self._connection = None

    def _exchange(self, commands: list[list[str]]) -> list[Any]:
        is_unanswered = False
        fault = ""
        for _ in range(_TRIES):
            try:
                self._connection = self._connection or Connection(self._address)
            except Exception as error:  # A plugin that bars the network raises errors of its own.
                raise StoreError(_describe(error, self._address), may_have_written=is_unanswered) from None
            try:
                replies = self._connection.exchange(commands)
            except Exception as error:
                self.close()
                is_unanswered = True
                fault = _describe(error, self._address)
                continue
            except BaseException:
                self.close()  # After a test's time-out, the late reply would pass for that to the next claim.
                raise
            refusals = [reply for reply in replies if isinstance(reply, _ErrorReply)]
            if not refusals:
                return replies
            # Without a transaction, the commands that it did not refuse have run.
            has_run_some = not isinstance(replies[-1], _ErrorReply) or isinstance(replies[0], _ErrorReply)
            needs_a_password = refusals[0].startswith("NOAUTH")
            may_have_written = is_unanswered or (has_run_some and not needs_a_password)
            raise StoreError(_describe_refusal(refusals[0]), may_have_written=may_have_written)
        raise StoreError(fault, may_have_written=True)


def _describe(error: Exception, address: RedisAddress) -> str:
    if isinstance(error, StoreError):
        return str(error)
    if isinstance(error, (TimeoutError, socket.timeout)):
        return f"Redis did not answer in {TIMEOUT_S} s"
    # OpenSSL's name for the fault is fixed text. An alert is the server's refusal.
    reason = str(getattr(error, "reason", None) or "closed").lower().replace("_", " ")
    if address.uses_tls and (
        isinstance(error, (ConnectionResetError, BrokenPipeError)) or type(error).__module__ == "ssl"
    ):
        if "alert" in reason and re.search("certificate|unknown ca|handshake failure", reason):
            wish = "refused the client certificate" if address.certificate else "may want a client certificate"
            return f"Redis {wish} ({reason}); see ssl_certfile"
        if "wrong version" in reason or "record layer" in reason:
            return "what answers at Redis's address has no TLS; use redis://"
        return f"TLS with Redis failed ({reason})"
    if isinstance(error, ConnectionResetError):
        return "Redis closed the connection; if it wants TLS, use rediss://"
    if isinstance(error, OSError) and error.errno:
        return f"Redis cannot be reached ({os.strerror(error.errno)})"
    if isinstance(error, ValueError):
        return "what answers at Redis's address is not Redis"
    return f"Redis cannot be reached ({type(error).__name__})"


def _describe_refusal(refusal: str) -> str:
    """Only the error's code is shown, since the rest is another machine's text."""
    code = re.sub(r"[^A-Z]", "", refusal.partition(" ")[0])[:20]
    if code == "NOAUTH":
        return "Redis wants a password"
    if code == "MOVED":
        return "Redis is a cluster, and shardplan needs a single server"
    return f"Redis refused a command ({code})"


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
            raise StoreError(_MALFORMED_URL) from None
        has_a_plain_path = re.fullmatch(r"/?|/[0-9]+/?", parts.path)
        if not parts.hostname or not has_a_plain_path or parts.fragment or "@" in parts.query:
            raise StoreError(_MALFORMED_URL)
        self.uses_tls = parts.scheme == "rediss"
        if options.keys() - set(_TLS_FILES) or (options and not self.uses_tls):
            raise StoreError(_MALFORMED_URL)
        self.host = parts.hostname
        self.authorities, self.certificate, self.key = map(options.get, _TLS_FILES)
        if self.key and not self.certificate:
            raise StoreError("SHARDPLAN_SHARE has ssl_keyfile, but no ssl_certfile")
        self.database = int(parts.path.strip("/") or 0)
        # As in redis-cli, a lone word before the @ is the password.
        self.credentials = [_Secret(unquote_to_bytes(word)) for word in (parts.username, parts.password) if word]


class _ErrorReply(str):
    """An error that the server replied with."""


class Connection:
    """Raises OSError or ValueError where the line fails, and StoreError where the server says no."""

    def __init__(self, address: RedisAddress) -> None:
        self._deadline = Clock.now() + TIMEOUT_S
        self._received = bytearray()
        self._socket = self._connect(address)
        try:
            if address.uses_tls:
                self._start_tls(address)
            self._log_in(address)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def exchange(self, commands: Sequence[Sequence[str | bytes]]) -> list[Any]:
        """Sends the commands at once, and returns the reply to each."""
        self._deadline = Clock.now() + TIMEOUT_S
        self._socket.settimeout(TIMEOUT_S)
        try:
            self._socket.sendall(b"".join(map(_encoded, commands)))
        except OSError:
            self._receive()  # In TLS 1.3, a server's reason for refusing our certificate comes after the handshake.
            raise
        return [self._reply(may_nest=True) for _ in commands]

    def _connect(self, address: RedisAddress) -> socket.socket:
        failure = OSError()
        places = _look_up(address)
        for family, kind, protocol, _, place in places:
            attempt = socket.socket(family, kind, protocol)
            try:
                attempt.settimeout(self._time_left() / len(places))
                attempt.connect(place)
                return attempt
            except OSError as error:
                attempt.close()
                failure = error
        raise failure

    def _start_tls(self, address: RedisAddress) -> None:
        import ssl  # It is slow to import, and every claim in the shell starts a Python.

        try:
            context = ssl.create_default_context(cafile=address.authorities)
        except OSError:
            raise StoreError("the file that ssl_ca_certs names holds no certificate that can be read") from None
        # Python 3.13 turns this on. It rejects many a private authority that redis-cli and older Pythons accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if address.certificate:
            try:
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(address.certificate, address.key, password="")
            except OSError:
                raise StoreError("ssl_certfile and ssl_keyfile name no certificate with its unencrypted key") from None
        self._socket.settimeout(self._time_left())
        try:
            self._socket = context.wrap_socket(self._socket, server_hostname=address.host)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code in _WRONG_HOST:  # OpenSSL's words for these quote the host.
                raise StoreError("Redis's certificate is for another host") from None
            raise StoreError(f"Redis's certificate is not trusted ({error.verify_message}); see ssl_ca_certs") from None
        except socket.timeout:  # noqa: UP041 (In Python 3.9 it is no TimeoutError.)
            raise StoreError("Redis did not answer the TLS handshake; if it has no TLS, use redis://") from None

    def _log_in(self, address: RedisAddress) -> None:
        # The server's own words are left out, since some errors repeat the command's arguments.
        if address.credentials and isinstance(self.exchange([["AUTH", *address.credentials]])[0], _ErrorReply):
            raise StoreError("Redis refused the user or the password")
        if address.database and isinstance(self.exchange([["SELECT", str(address.database)]])[0], _ErrorReply):
            raise StoreError("Redis refused the database's number")

    def _reply(self, *, may_nest: bool) -> Any:
        line = self._line()
        kind, rest = line[:1], line[1:]
        if kind == "+":
            return rest
        if kind == "-":
            return _ErrorReply(rest)
        if kind == ":":
            return int(rest)
        if kind in ("$", "*") and rest == "-1":
            return None
        if kind == "$" and rest.isdigit():
            return self._take(int(rest))
        if kind == "*" and rest.isdigit() and may_nest:
            return [self._reply(may_nest=False) for _ in range(int(rest))]
        raise ValueError("not a reply of Redis")

    def _line(self) -> str:
        while b"\r\n" not in self._received:
            self._receive()
        return self._take(self._received.index(b"\r\n"))

    def _take(self, length: int) -> str:
        """Also takes the line end that follows."""
        while len(self._received) < length + 2:
            self._receive()
        text = self._received[:length].decode(errors="replace")
        del self._received[: length + 2]
        return text

    def _receive(self) -> None:
        if len(self._received) > _MAX_REPLY_BYTES:
            raise ValueError("not a reply of Redis")
        self._socket.settimeout(self._time_left())
        chunk = self._socket.recv(1 << 16)
        if not chunk:
            raise ConnectionResetError
        self._received += chunk

    def _time_left(self) -> float:
        left_s = self._deadline - Clock.now()
        if left_s <= 0:
            raise TimeoutError
        return left_s


def _encoded(command: Sequence[str | bytes]) -> bytes:
    pieces = [b"*%d\r\n" % len(command)]
    for word in command:
        data = word.encode(errors="backslashreplace") if isinstance(word, str) else word
        pieces.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return b"".join(pieces)


def _look_up(address: RedisAddress) -> list[Any]:
    """The resolver takes no time limit, so it runs in a thread that can be left behind."""
    places: list[Any] = []

    def resolve() -> None:
        try:
            places.extend(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
        except Exception:
            return  # The caller reports it. So it does where a test has barred the network.

    thread = threading.Thread(target=resolve, daemon=True)
    thread.start()
    thread.join(TIMEOUT_S)
    if not places:
        raise StoreError("the name of Redis's host could not be looked up")
    return places
