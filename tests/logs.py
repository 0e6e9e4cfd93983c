"""Job logs for tests: written out by hand, or from a real run stamped as the agent stamps it."""

import os
import subprocess
import time

from tests.harness import with_our_python

EPOCH = 1_780_000_000


def stamp(seconds):
    return f"\x1b_bk;t={round((EPOCH + seconds) * 1000)}\x07"


def log_of(*lines):
    """From (seconds, text) pairs."""
    return "".join(f"{stamp(at)}{line}\r\n" for at, text in lines for line in text.split("\n")).encode()


def echo(script):
    return f"~~~ Running commands\n\x1b[90m$\x1b[0m {script}"


def session(start, *tests, closing="passed"):
    """`tests` are (id, seconds) pairs. Collection takes a second."""
    lines, at = [(start, "===== test session starts =====")], start + 1
    for name, seconds in tests:
        lines.append((at, f"{name} PASSED [ 50%]"))
        at += seconds
    return [*lines, (at, f"===== {len(tests)} {closing} in {at - start:.2f}s =====")]


def vllm_script(commands, wrap="{}"):
    lines = ["cd /vllm-workspace/tests"]
    for number, command in enumerate(commands, 1):
        lines += [f'echo "{vllm_header(number, commands)}"', wrap.replace("{}", command)]
    return "\n".join(lines)


def vllm_header(number, commands):
    preview = commands[number - 1][:80].replace('"', "").replace("$", "")
    return f"+++ :test_tube: Command ({number}/{len(commands)}): {preview}"


def run_stamped(script, cwd, *, own_group=False, **env):
    """Returns the exit status and the log."""
    began = time.monotonic()
    log = bytearray(log_of((0, "~~~ Preparing working directory"), (0, echo(script))))
    process = subprocess.Popen(
        ["bash", "-e", "-c", script],
        cwd=cwd,
        env=with_our_python(**env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=own_group,
    )
    while data := os.read(process.stdout.fileno(), 65536):
        now = stamp(time.monotonic() - began + 0.002).encode()
        for piece in data.splitlines(keepends=True):
            log += (now if log.endswith(b"\n") else b"") + piece.replace(b"\n", b"\r\n")
    process.stdout.close()
    if status := process.wait():
        log += log_of((time.monotonic() - began, f"\x1b[31m🚨 Error: The command exited with status {status}\x1b[0m"))
    return status, bytes(log)
