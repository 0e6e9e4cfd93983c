"""A real Redis on loopback."""

import shutil
import socket
import subprocess
import time
from urllib.parse import quote

import pytest

PASSWORD = "s3cret/with@signs"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Redis:
    def __init__(self, folder, *options, tls=False):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        self.folder = folder
        self.port = free_port()
        self.password = PASSWORD
        self.options = [*options, *(["--port", "0", "--tls-port"] if tls else ["--port"]), str(self.port)]
        self.url = self.url_at(self.port, "rediss" if tls else "redis")

    def url_at(self, port, scheme="redis"):
        return f"{scheme}://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"

    def start(self):
        """It starts empty."""
        fixed = ["--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD, "--dir", self.folder]
        self.process = subprocess.Popen(["redis-server", *fixed, *self.options], stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.005)
        raise RuntimeError("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *words):
        arguments = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), "--no-auth-warning", "-a", PASSWORD, *words]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.strip()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
