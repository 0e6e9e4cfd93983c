"""One pipeline's builds, jobs, logs and artifacts. Addresses come from `--api-url`, never from a reply."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from urllib.parse import quote, unquote

from shardplan.errors import InputError, ServiceError
from shardplan.ingest.buildkite.client import Client, NotFound, Result
from shardplan.ingest.buildkite.replies import ApiArtifact, ApiBuild, ApiJob, parsed
from shardplan.ingest.log import Log, scan_log, unwrapped_reply

_URL = re.compile(
    r"(?:https?://)?[^/\s]+[.:][^/\s]+/(?:v2/organizations/([^/]+)/pipelines|([^/]+))/([^/?#]+)(?:/builds/(\d+))?(?:[/?#].*)?"
)
_WITH_RETRIES = {"include_retried_jobs": "true", "exclude_jobs": "true", "exclude_pipeline": "true"}


@dataclass(frozen=True)
class Address:
    org: str
    pipeline: str
    build: int | None = None


def address_of(org: str | None, pipeline: str | None) -> Address:
    """`pipeline` is a slug, ORG/SLUG, or the URL of a pipeline or of a build."""
    if url := _URL.fullmatch(pipeline or ""):
        return Address(unquote(url[1] or url[2]), unquote(url[3]), int(url[4]) if url[4] else None)
    if pipeline and pipeline.count("/") == 1:
        org, pipeline = pipeline.split("/")
    if not org or not pipeline or not all(re.fullmatch(r"\w[\w.-]*", slug) for slug in (org, pipeline)):
        hint = "Give --org and --pipeline as slugs, or a URL such as https://buildkite.com/vllm/ci."
        raise InputError("no pipeline on Buildkite is named", hint=hint)
    return Address(org, pipeline)


class PipelineApi:
    def __init__(self, client: Client, address: Address) -> None:
        self.client, self.address = client, address
        self._builds = f"organizations/{quote(address.org, '')}/pipelines/{quote(address.pipeline, '')}/builds"

    def builds(self, branches: Sequence[str], most: int) -> list[ApiBuild]:
        """Newest first."""
        if self.address.build is not None:
            path = f"{self._builds}/{self.address.build}"
            return [parsed(ApiBuild, self.client.json(path, "read_builds", _WITH_RETRIES))]
        query: dict[str, object] = {**_WITH_RETRIES, "per_page": min(most, 100)}
        query |= {"branch" if len(branches) == 1 else "branch[]": branches} if branches else {}
        return [parsed(ApiBuild, item) for item in islice(self.client.items(self._builds, "read_builds", query), most)]

    def jobs(self, build: ApiBuild, step_key: str = "") -> list[ApiJob]:
        """`step_key` only saves requests: other steps' jobs may come too."""
        if build.jobs:
            return build.jobs
        path = f"{self._builds}/{build.number}"
        try:
            items = list(self.client.items(f"{path}/jobs", "read_builds", {"step_key": step_key} if step_key else {}))
        except NotFound:
            return parsed(ApiBuild, self.client.json(path, "read_builds", {"include_retried_jobs": "true"})).jobs or []
        return [parsed(ApiJob, item) for item in items] if items or not step_key else self.jobs(build)

    def log(self, build: int, job: ApiJob) -> Log | None:
        """None if Buildkite no longer has it."""

        def scan(chunks: Iterator[bytes]) -> Log:
            head, place = next(chunks, b""), f"the log of job {job.id}"
            return scan_log(unwrapped_reply(head, chain([head], chunks), place), place)

        try:
            return self.client.stream(f"{self._job(build, job.id)}/log", "read_build_logs", scan, "text/plain")
        except NotFound:
            return None

    def artifacts(self, build: int, jobs: Sequence[ApiJob]) -> list[ApiArtifact]:
        if len(jobs) > 10 and (found := self._artifacts(f"{self._builds}/{build}")) is not None:
            return found
        return [
            artifact.model_copy(update={"job_id": job.id})
            for job in jobs
            for artifact in self._artifacts(self._job(build, job.id)) or []
        ]

    def download(self, build: int, artifact: ApiArtifact, read: Callable[[Iterator[bytes]], Result]) -> Result:
        path = f"{self._job(build, artifact.job_id)}/artifacts/{_segment(artifact.id)}/download"
        return self.client.stream(path, "read_artifacts", read)

    def _artifacts(self, owner: str) -> list[ApiArtifact] | None:
        try:
            return [parsed(ApiArtifact, item) for item in self.client.items(f"{owner}/artifacts", "read_artifacts")]
        except NotFound:
            return None

    def _job(self, build: int, job_id: str) -> str:
        return f"{self._builds}/{build}/jobs/{_segment(job_id)}"


def _segment(identifier: str) -> str:
    if not identifier.strip("."):
        raise ServiceError("Buildkite's reply has a job or an artifact with no id", hint="Check --api-url.")
    return quote(identifier, "")
