"""One pipeline's builds, jobs, logs and artifacts. Addresses come from `--api-url`, never from a reply."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote, unquote

from shardplan.errors import InputError, ServiceError
from shardplan.history.api.client import Client, NotFound, Result
from shardplan.history.formats.builds import ApiArtifact, ApiBuild, ApiJob, parsed
from shardplan.history.logs.scan import ScannedLog, scan_log

_URL = re.compile(
    r"(?:https?://)?[^/\s]+[.:][^/\s]+/"
    r"(?:v2/organizations/(?P<api_org>[^/]+)/pipelines|(?P<web_org>[^/]+))/(?P<pipeline>[^/?#]+)"
    r"(?:/builds/(?P<build>\d+))?(?:[/?#].*)?"
)
# Listing a build's artifacts can take many pages, so up to this many jobs are asked for theirs one by one.
_MOST_JOBS_ASKED_SINGLY = 10
_WITH_RETRIES = {"include_retried_jobs": "true", "exclude_jobs": "true", "exclude_pipeline": "true"}


@dataclass(frozen=True)
class Address:
    org: str
    pipeline: str
    build: int | None = None


def address_of(org: str | None, pipeline: str | None) -> Address:
    """`pipeline` is a slug, ORG/SLUG, or the URL of a pipeline or of a build."""
    if url := _URL.fullmatch(pipeline or ""):
        build = int(url["build"]) if url["build"] else None
        org_in_url = url["api_org"] or url["web_org"]
        return Address(unquote(org_in_url), unquote(url["pipeline"]), build)
    if pipeline and pipeline.count("/") == 1:
        org, pipeline = pipeline.split("/")
    if not org or not pipeline or not all(re.fullmatch(r"\w[\w.-]*", slug) for slug in (org, pipeline)):
        hint = "Give --org and --pipeline as slugs, or a URL such as https://buildkite.com/vllm/ci."
        raise InputError("no pipeline on Buildkite is named", hint=hint)
    return Address(org, pipeline)


class PipelineApi:
    def __init__(self, client: Client, address: Address) -> None:
        self.client = client
        self.address = address
        self._builds = f"organizations/{quote(address.org, '')}/pipelines/{quote(address.pipeline, '')}/builds"

    def builds(self, branches: Sequence[str], most: int) -> list[ApiBuild]:
        """Newest first."""
        if self.address.build is not None:
            path = f"{self._builds}/{self.address.build}"
            return [parsed(ApiBuild, self.client.json(path, "read_builds", _WITH_RETRIES))]
        query: dict[str, object] = {**_WITH_RETRIES, "per_page": min(most, 100)}
        if len(branches) == 1:
            query["branch"] = branches
        elif branches:
            query["branch[]"] = branches
        items = self.client.items(self._builds, "read_builds", query)
        return [parsed(ApiBuild, item) for item in islice(items, most)]

    def jobs(self, build: ApiBuild, step_key: str = "") -> list[ApiJob]:
        """`step_key` only saves requests: other steps' jobs may come too."""
        if build.jobs:
            return build.jobs
        path = f"{self._builds}/{build.number}"
        query = {"step_key": step_key} if step_key else {}
        try:
            items = list(self.client.items(f"{path}/jobs", "read_builds", query))
        except NotFound:
            whole_build = self.client.json(path, "read_builds", {"include_retried_jobs": "true"})
            return parsed(ApiBuild, whole_build).jobs or []
        if step_key and not items:
            # The key may be one that we made from a label, which Buildkite does not know.
            return self.jobs(build)
        return [parsed(ApiJob, item) for item in items]

    def log(self, build: int, job: ApiJob) -> ScannedLog | None:
        """None if Buildkite no longer has it."""
        path = f"{self._job(build, job.id)}/log"
        place = f"the log of job {job.id}"
        try:
            return self.client.stream(path, "read_build_logs", lambda chunks: scan_log(chunks, place), "text/plain")
        except NotFound:
            return None

    def artifacts(self, build: int, jobs: Sequence[ApiJob]) -> list[ApiArtifact]:
        """Those of these jobs. Other jobs' artifacts may come too."""
        if len(jobs) > _MOST_JOBS_ASKED_SINGLY:
            of_build = self._artifacts(f"{self._builds}/{build}")
            if of_build is not None:
                return of_build
        found = []
        for job in jobs:
            for artifact in self._artifacts(self._job(build, job.id)) or []:
                found.append(artifact.model_copy(update={"job_id": job.id}))
        return found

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
