"""A stand-in for Buildkite's REST API, served over HTTP on loopback."""

import json
import re
import threading
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.logs import EPOCH

TOKEN = "bkua_0123456789abcdef"


def iso(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, timezone.utc).isoformat().replace("+00:00", "Z")


def api_job(job_id, command, wall, **fields):
    times = {"runnable_at": iso(-30), "started_at": iso(0), "finished_at": iso(wall)}
    usual = {"type": "script", "step_key": "tests", "state": "passed", "agent_query_rules": ["queue=gpu"]}
    return {"id": job_id, "command": command, **usual, **times, **fields}


class LoopbackServer:
    """Subclasses answer in `route`, with (status, body, headers)."""

    def __init__(self):
        self.requests = []  # (path, headers)
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                owner.requests.append((self.path, dict(self.headers)))
                self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, body, headers = owner.route(self)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                length = {} if "Transfer-Encoding" in headers else {"Content-Length": len(body)}
                for name, value in (length | {"Content-Type": "application/json"} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked(self, pattern):
        return [path for path, _ in self.requests if re.search(pattern, path)]


class FileHost(LoopbackServer):
    """Where artifact downloads are sent."""

    def __init__(self):
        super().__init__()
        self.files = {}

    def route(self, request):
        return (200, self.files[request.path], {}) if request.path in self.files else (404, {}, {})


class TricklingHost(FileHost):
    """Sends each byte as an HTTP chunk of its own."""

    def route(self, request):
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in self.files[request.path])
        return 200, chunks + b"0\r\n\r\n", {"Transfer-Encoding": "chunked"}


class RestApi(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/v2"
        self.builds, self.agents = [], []
        self.logs = {}  # by job id
        self.artifacts = []  # each with a `location`
        self.faults = []  # (pattern, reply), each used once
        self.page_size = 100
        self.gate = lambda: ({}, False)  # extra headers, and whether the request is over a limit

    def add_build(self, number, *jobs, **fields):
        """`jobs` are (job, log) pairs."""
        url = f"https://buildkite.example/acme/ci/builds/{number}"
        self.builds.insert(
            0, {"number": number, "branch": "main", "web_url": url, "jobs": [j for j, _ in jobs], **fields}
        )
        self.logs |= {job["id"]: log for job, log in jobs if log is not None}

    def route(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Authentication required"}, {}
        for fault in list(self.faults):
            if re.search(fault[0], request.path):
                self.faults.remove(fault)
                return fault[1]
        headers, is_over = self.gate()
        status, body, own = (429, {"reset": 1}, {}) if is_over else self._answer(request)
        return status, body, own | headers

    def _answer(self, request):
        parts = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(parts.query).items()}
        if parts.path == "/v2/organizations/acme/agents":
            return self._page(self.agents, parts.path, query)
        found = re.fullmatch(r"/v2/organizations/acme/pipelines/ci/builds(?:/(\d+))?(/.*)?", parts.path)
        if found and not found[1]:
            builds = [self._shown(b, query) for b in self.builds if query.get("branch", b["branch"]) == b["branch"]]
            return self._page(builds, parts.path, query)
        build = next((build for build in self.builds if found and build["number"] == int(found[1])), None)
        rest = found[2] or "" if build else "none"
        if rest == "":
            return 200, self._shown(build, query), {}
        if rest == "/jobs":
            jobs = [job for job in build["jobs"] if query.get("step_key", job["step_key"]) == job["step_key"]]
            _, items, headers = self._page(jobs, parts.path, query)
            return 200, {"items": items, "links": {"next": headers["Link"][1:-13] if headers else None}}, {}
        if (log := re.fullmatch(r"/jobs/([^/]+)/log", rest)) and log[1] in self.logs:
            return 200, self.logs[log[1]], {"Content-Type": "text/plain"}
        if listed := re.fullmatch(r"(?:/jobs/([^/]+))?/artifacts", rest):
            owners = [listed[1]] if listed[1] else [job["id"] for job in build["jobs"]]
            return self._page([a for a in self.artifacts if a["job_id"] in owners], parts.path, query)
        if wanted := re.fullmatch(r"/jobs/[^/]+/artifacts/([^/]+)/download", rest):
            return 302, {}, {"Location": next(a["location"] for a in self.artifacts if a["id"] == wanted[1])}
        return 404, {"message": "Not Found"}, {}

    def _shown(self, build, query):
        return {key: value for key, value in build.items() if key != "jobs" or "exclude_jobs" not in query}

    def _page(self, items, path, query):
        page, size = int(query.get("page", 1)), min(self.page_size, int(query.get("per_page", 30)))
        link = f'<{self.origin}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return 200, items[(page - 1) * size : page * size], {"Link": link} if page * size < len(items) else {}
