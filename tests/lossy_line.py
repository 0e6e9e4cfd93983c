"""A TCP relay on loopback that can lose a request, or its reply."""

import socket
import socketserver
import threading
from contextlib import suppress


class LossyLine(socketserver.ThreadingTCPServer):
    """`fate(request)` gives "arrives", "lost", "unanswered" or "silence"."""

    daemon_threads = True

    def __init__(self, port, fate):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = ("127.0.0.1", port)
        self.port = self.server_address[1]
        self.fate = fate

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as target:
            while request := self.request.recv(1 << 20):
                fate = self.server.fate(request)
                if fate == "lost":
                    return
                if fate == "silence":
                    continue
                target.sendall(request)
                reply = target.recv(1 << 20)
                if fate == "unanswered":
                    return
                self.request.sendall(reply)
