import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
import threading
from pathlib import Path

import pytest

from tests.run.machine import RUN_ALL, is_running, wait_until

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only /proc shows processes in other sessions"),
    pytest.mark.skipif(not shutil.which("setsid"), reason="setsid is not on PATH"),
]

# One child has a session of its own and no parent, one has no environment either, and the script ignores signals.
STUBBORN = """
trap '' INT TERM
( setsid sh -c 'echo $$ > orphan.pid; exec sleep 600' & )
setsid env -i sh -c 'echo $$ > bare.pid; exec sleep 600' &
await orphan.pid; await bare.pid; echo $$ > script.pid
printf 'now at [bold]test_x\\033]0;title\\007'; touch ready
sleep 600
"""
POLITE = "trap 'touch cleaned; exit 0' INT TERM; touch waiting; while :; do sleep 0.05; done"
# It makes its standard input its controlling terminal, so that a typed Ctrl-C is a signal.
AT_A_TERMINAL = (
    "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); from shardplan.cli.main import main; main()"
)


def survivors():
    pids = [path.read_text() for path in Path().glob("*.pid")]
    assert len(pids) == 3
    return [pid for pid in pids if is_running(pid)]


class Screen:
    def __init__(self, terminal):
        self.terminal = terminal
        self.raw = b""

    def shows(self, pattern):
        while select.select([self.terminal], [], [], 0)[0]:
            self.raw += os.read(self.terminal, 65536)
        return re.search(pattern, re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace")))


def test_ctrl_c_at_a_terminal_stops_all_and_a_second_one_kills(machine, monkeypatch):
    machine.gpus(2)
    machine.step(STUBBORN, POLITE, "touch third")
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    program = "import shardplan.run.job as job; job.GRACE_S = 600; " + AT_A_TERMINAL
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    run = subprocess.Popen([sys.executable, "-c", program, *RUN_ALL], start_new_session=True, **streams)
    screen = Screen(ours)
    try:
        wait_until(
            lambda: screen.shows(r"shard 0 +running +0:\d\d +GPU 0 +bash tests/0.sh\s+now at \[bold\]test_x\\x1b")
        )
        assert screen.shows("shard 2 +waiting") and b"\x1b]0;" not in screen.raw
        wait_until(Path("waiting").exists)
        os.write(ours, b"\x03")
        wait_until(lambda: screen.shows(r"shard 0 +stopping[\s\S]*shard 1 +stopped"))
        assert Path("cleaned").exists() and len(survivors()) == 3
        os.write(ours, b"\x03")
        wait_until(lambda: screen.shows("Stopped by SIGINT"))
        assert run.wait(60) == 130
    finally:
        run.terminate()
        run.send_signal(signal.SIGINT)
        os.close(ours)
        os.close(theirs)
    assert not survivors() and not Path("third").exists()
    assert screen.raw.rfind(b"\x1b[?25h") > screen.raw.rfind(b"\x1b[?25l"), "the cursor is left hidden"


def signal_when_ready(number):
    def send():
        wait_until(lambda: Path("ready").exists() and Path("waiting").exists())
        os.kill(os.getpid(), number)

    threading.Thread(target=send, daemon=True).start()


def test_sigterm_kills_what_outlasts_the_grace_period(machine, monkeypatch):
    monkeypatch.setattr("shardplan.run.job.GRACE_S", 0.3)
    machine.step(STUBBORN, POLITE, "touch third")
    signal_when_ready(signal.SIGTERM)
    result = json.loads(machine.run("--json", "--at-once", 2, status=143).stdout)
    assert [shard["state"] for shard in result["shards"]] == ["stopped", "stopped", "not_run"]
    assert result["audit"] is None and not survivors()


def test_a_shard_starts_nothing_more_after_a_command_that_handled_ctrl_c(machine):
    project = machine.project
    project.pipeline(*machine.scripts("touch ready; " + POLITE), "touch went-on")
    signal_when_ready(signal.SIGINT)
    machine.run(status=130)
    assert Path("cleaned").exists() and not Path("went-on").exists()


def test_a_closed_output_leaves_no_process(machine, monkeypatch):
    def inform(message):
        if "runs bash" in message:
            wait_until(Path("ready").exists)
            raise OSError(5, "Input/output error")

    monkeypatch.setattr("shardplan.run.job.GRACE_S", 0.1)
    monkeypatch.setattr("shardplan.run.side_by_side.inform", inform)
    machine.step(STUBBORN, "")
    machine.run(status=2)
    assert not survivors()
