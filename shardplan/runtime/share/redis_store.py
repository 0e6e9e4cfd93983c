"""A store in Redis or Valkey. A step's names are the fields of one hash, so they expire or are evicted together."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .redis_address import RedisAddress
from .redis_connection import TIMEOUT_S, Connection, Refusal
from .store import KEEP_S, StoreError

_TRIES = 2  # Every call may be repeated, so a second one learns what a lost reply said.
_NAMES_IN_A_READ = 1000


class RedisStore:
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
            refusals = [reply for reply in replies if isinstance(reply, Refusal)]
            if not refusals:
                return replies
            # Without a transaction, the commands that it did not refuse have run.
            has_run_some = not isinstance(replies[-1], Refusal) or isinstance(replies[0], Refusal)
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
