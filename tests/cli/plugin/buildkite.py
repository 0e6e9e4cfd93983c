"""Plays builds with the real agent, against a stand-in for Buildkite's server on loopback.

The stand-in hands each agent one job, and keeps what the agent sends.
"""

import gzip
import json
import os
import re
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.harness import with_our_python
from tests.rest_api import LoopbackServer, api_job

AGENT_TOKEN = "agent-token-0123456789"


@dataclass
class Job:
    step: dict
    env: dict
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    chunks: dict = field(default_factory=dict)
    status: int = None
    retried: bool = False
    agent: subprocess.Popen = None

    @property
    def log(self):
        return b"".join(self.chunks[at] for at in sorted(self.chunks))

    @property
    def text(self):
        return re.sub(r"\x1b_.*?\x07|\x1b\[[\d;]*\w|\r", "", self.log.decode())


def flattened(steps):
    return [
        inner
        for step in steps
        if isinstance(step, dict)
        for inner in (flattened(step["steps"]) if "steps" in step else [step])
    ]


class Build(LoopbackServer):
    def __init__(self, checkout, path, api=None, number=1, **env):
        super().__init__()
        self.checkout, self.path, self.api, self.number, self.env = checkout, path, api, number, env
        self.jobs, self.uploads, self.annotations, self.artifacts, self.meta_data = [], [], [], [], {}
        if api:
            api.add_build(number)

    @property
    def steps(self):
        return [step for upload in self.uploads for step in flattened(upload["steps"])]

    def run(self, step, index=None, *, count=None, retry_of=None, **env):
        """Starts an agent, which takes this one job."""
        count = count or step.get("parallelism")
        job = self._offer(step, index, count, retry_of, env)
        self._start_agent(job)
        return self._finished(job, index, count, retry_of)

    def run_side_by_side(self, step):
        """Starts an agent for each shard, all at once."""
        count = step["parallelism"]
        jobs = [self._offer(step, index, count, None, {}) for index in range(count)]
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(self._start_agent, jobs))
        return [self._finished(job, index, count, None) for index, job in enumerate(jobs)]

    def _offer(self, step, index, count, retry_of, env):
        given = {
            "BUILDKITE": "true", "BUILDKITE_REPO": str(self.checkout), "BUILDKITE_COMMIT": "HEAD", "BUILDKITE_BRANCH": "main",
            "BUILDKITE_ORGANIZATION_SLUG": "acme", "BUILDKITE_PIPELINE_SLUG": "ci", "BUILDKITE_PIPELINE_PROVIDER": "custom",
            "BUILDKITE_BUILD_ID": "build", "BUILDKITE_BUILD_NUMBER": self.number, "BUILDKITE_AGENT_NAME": "agent",
            "BUILDKITE_COMMAND": step.get("command", ""), "BUILDKITE_STEP_KEY": step.get("key", ""),
            "BUILDKITE_RETRY_COUNT": int(bool(retry_of)), "BUILDKITE_ARTIFACT_PATHS": ";".join(step.get("artifact_paths", [])),
        }  # fmt: skip
        given |= {"BUILDKITE_PLUGINS": json.dumps(step["plugins"])} if "plugins" in step else {}
        given |= {} if index is None else {"BUILDKITE_PARALLEL_JOB": index, "BUILDKITE_PARALLEL_JOB_COUNT": count}
        for upload in self.uploads:
            given |= upload.get("env", {})
        job = Job(step, {name: str(value) for name, value in (given | step.get("env", {}) | env).items()})
        job.env["BUILDKITE_JOB_ID"] = job.id
        self.jobs.append(job)
        if retry_of:
            retry_of.retried = True
        return job

    def _finished(self, job, index, count, retry_of):
        assert job.status is not None, "the agent did not finish the job"
        if self.api:
            self._publish(job, index, count, retry_of)
        return job

    def run_shards(self, step, **env):
        return [self.run(step, index, **env) for index in range(step["parallelism"])]

    def _start_agent(self, job):
        with tempfile.TemporaryDirectory() as scratch:
            folders = [f"--{name}-path={scratch}/{name}" for name in ("build", "plugins", "hooks", "sockets")]
            options = [f"--acquire-job={job.id}", "--no-ssh-keyscan", "--ping-mode=poll-only", "--no-feature-reporting"]
            env = with_our_python(
                BUILDKITE_AGENT_ENDPOINT=f"{self.origin}/v3", BUILDKITE_AGENT_TOKEN=AGENT_TOKEN, **self.env
            )
            env["PATH"] = self.env.get("PATH") or f"{self.path}{os.pathsep}{env['PATH']}"
            command = [Path(self.path, "buildkite-agent"), "start", *options, *folders]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job.agent:
                try:
                    log = job.agent.communicate(timeout=300)[0]
                finally:
                    job.agent.kill()
        assert job.agent.returncode == 0, log.decode()

    def _publish(self, job, index, count, retry_of):
        stamps = re.findall(rb"_bk;t=(\d+)", job.log)
        fields = {
            "step_key": job.step.get("key"),
            "state": "failed" if job.status else "passed",
            "exit_status": job.status,
        }
        fields |= {"parallel_group_index": index, "parallel_group_total": count, "name": job.step.get("label")}
        listed = next(build for build in self.api.builds if build["number"] == self.number)["jobs"]
        listed.append(api_job(job.id, job.step.get("command", ""), (int(stamps[-1]) - int(stamps[0])) / 1000, **fields))
        for other in listed:
            other["retried"] = other.get("retried") or bool(retry_of and other["id"] == retry_of.id)
        self.api.logs[job.id] = job.log

    def route(self, request):
        parts = urlsplit(request.path)
        path, query = (
            parts.path.removeprefix("/v3/"),
            {name: values[0] for name, values in parse_qs(parts.query).items()},
        )
        if path.startswith("/store/"):
            return self._store(request, next(a for a in self.artifacts if a["id"] == path.rpartition("/")[2]))
        if path == "register":
            return (
                200,
                {
                    "id": "a",
                    "name": "agent",
                    "access_token": AGENT_TOKEN,
                    "ping_interval": 1,
                    "job_status_interval": 60,
                    "heartbeat_interval": 60,
                },
                {},
            )
        if path.endswith("/artifacts/search"):
            current = {job.id for job in self.jobs if not job.retried or query.get("include_retried_jobs") == "true"}
            found = [a for a in self.artifacts if fnmatchcase(a["path"], query["query"]) and a["job_id"] in current]
            return 200, [{key: value for key, value in a.items() if key != "content"} for a in found], {}
        own = re.fullmatch(r"jobs/([^/]+)/?(.*)", path)
        return (
            self._job_route(request, next(j for j in self.jobs if j.id == own[1]), own[2], query)
            if own
            else (200, {}, {})
        )

    def _job_route(self, request, job, action, query):
        if action == "chunks":
            job.chunks[int(query["sequence"])] = gzip.decompress(request.body)
            return 200, {}, {}
        body = json.loads(request.body or "{}")
        if action == "acquire":
            return (
                200,
                {
                    "id": job.id,
                    "env": job.env,
                    "chunks_max_size_bytes": 100_000,
                    "step": {"command": job.env["BUILDKITE_COMMAND"]},
                },
                {},
            )
        if action == "data/get":
            return (
                (200, body | {"value": self.meta_data[body["key"]]}, {})
                if body["key"] in self.meta_data
                else (404, {}, {})
            )
        if action == "artifacts" and request.command == "POST":
            ids = [str(uuid.uuid4()) for _ in body["artifacts"]]
            self.artifacts += [
                a | {"id": at, "job_id": job.id, "url": f"{self.origin}/store/{at}"}
                for at, a in zip(ids, body["artifacts"], strict=True)
            ]
            where = {
                at: {
                    "data": {},
                    "action": {"url": self.origin, "method": "POST", "path": f"/store/{at}", "file_input": "file"},
                }
                for at in ids
            }
            return (
                200,
                {
                    "id": "batch",
                    "artifact_ids": ids,
                    "upload_instructions": where[ids[0]],
                    "per_artifact_instructions": where,
                },
                {},
            )
        if action == "finish":
            job.status = int(body["exit_status"])
            job.agent.terminate()  # It would sleep for up to a second before it left by itself.
        elif action == "data/set":
            self.meta_data[body["key"]] = body["value"]
        elif action == "pipelines":
            self.uploads.append(body["pipeline"])
        elif action == "annotations":
            self.annotations.append(body)
        return 200, {"state": "running"}, {}

    def _store(self, request, artifact):
        if request.command == "POST":
            artifact["content"] = request.body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
        return 200, artifact["content"], {}
