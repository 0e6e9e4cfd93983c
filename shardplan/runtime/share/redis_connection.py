"""The little of Redis's protocol that a store needs. A test image has no client library to use."""

from __future__ import annotations

import socket
import threading
from collections.abc import Sequence
from typing import Any

from ..clock import now
from .redis_address import RedisAddress
from .store import StoreError

TIMEOUT_S = 5  # For connecting, and again for each exchange. A healthy server needs a thousandth of it.
_MAX_REPLY_BYTES = 16 << 20
_WRONG_HOST = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.


class Refusal(str):
    """An error that the server replied with."""


class Connection:
    """Raises OSError or ValueError where the line fails, and StoreError where the server says no."""

    def __init__(self, address: RedisAddress) -> None:
        self._deadline = now() + TIMEOUT_S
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
        self._deadline = now() + TIMEOUT_S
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
        if address.credentials and isinstance(self.exchange([["AUTH", *address.credentials]])[0], Refusal):
            raise StoreError("Redis refused the user or the password")
        if address.database and isinstance(self.exchange([["SELECT", str(address.database)]])[0], Refusal):
            raise StoreError("Redis refused the database's number")

    def _reply(self, *, may_nest: bool) -> Any:
        line = self._line()
        kind, rest = line[:1], line[1:]
        if kind == "+":
            return rest
        if kind == "-":
            return Refusal(rest)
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
        left_s = self._deadline - now()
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
