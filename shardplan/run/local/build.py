"""One run as a build of its own: its folder, its ids, and the environment of each of its jobs."""

import os
import shlex
import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shardplan.model import COUNT, INDEX, STORE, Step
from shardplan.pipeline import LocalJob, Upload, follow_up_job, local_job
from shardplan.run.local.clashes import uses_pytests_cache
from shardplan.runtime.job import file_name

JOB_ID = "BUILDKITE_JOB_ID"

# Where this runs inside a Buildkite job, these would make the shards pass for that job, or act in its name.
_OF_AN_OUTER_JOB = (
    INDEX,
    COUNT,
    STORE,
    "BUILDKITE_AGENT_ACCESS_TOKEN",
    "BUILDKITE_AGENT_JOB_API_SOCKET",
    "BUILDKITE_AGENT_JOB_API_TOKEN",
    "BUILDKITE_AGENT_META_DATA_QUEUE",
    "BUILDKITE_BUILD_NUMBER",
    "BUILDKITE_ENV_FILE",
    "BUILDKITE_ENV_JSON_FILE",
)


@dataclass(frozen=True)
class Build:
    step: Step
    folder: Path
    outside: dict[str, str]  # What every job gets before the step's own `env`.
    upload: Upload

    @property
    def manifests(self) -> Path:
        return self.folder / "manifests"

    @property
    def store(self) -> Path:
        return self.folder / ".store"

    @property
    def follow_up_log(self) -> Path:
        """`shardplan audit FOLDER` would take a `.log` for a shard's."""
        return self.folder / "follow-up.out"

    def log_of(self, shard: int) -> Path:
        return self.folder / f"shard-{shard}.log"

    def shard_job(self, shard: int) -> LocalJob:
        """Its `env` is the whole environment."""
        job = local_job(self.step, shard, self.upload, store=str(self.store), with_headers=True)
        env = self._env_of(job)
        # pytest-cov erases, and later combines, every data file that lies beside its own.
        own = self._folder_of(shard)
        own.mkdir()
        env["COVERAGE_FILE"] = str(own / ".coverage")
        # The option is an error where the cache is switched off, so it is given only where the cache is needed.
        if uses_pytests_cache(self.step):
            option = shlex.quote(f"cache_dir={own / '.pytest_cache'}")
            env["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} -o {option}".strip()
        return replace(job, env=env)

    def follow_up_job(self) -> LocalJob:
        job = follow_up_job(self.step, self.upload)
        return replace(job, env=self._env_of(job))

    def tidy(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        for shard in range(self.step.count):
            with suppress(OSError):  # It stays if the shard wrote to it.
                self._folder_of(shard).rmdir()

    def _folder_of(self, shard: int) -> Path:
        return self.folder / f"shard-{shard}"

    def _env_of(self, job: LocalJob) -> dict[str, str]:
        env = self.outside | job.env
        env |= {
            "BUILDKITE_STEP_KEY": self.step.key,
            "BUILDKITE_RETRY_COUNT": "0",
            JOB_ID: str(uuid.uuid4()),
            "SHARDPLAN_MANIFEST_DIR": str(self.manifests),
            "SHARDPLAN_SHARED_CHECKOUT": "1",
        }
        return env


def new_build(step: Step, *, interpolates: bool) -> Build:
    """The folder is outside the checkout, where no set-up command cleans it away and no runner collects it."""
    folder = Path(tempfile.mkdtemp(prefix=f"shardplan-{file_name(step.key)}-")).resolve()
    outside = {name: value for name, value in os.environ.items() if name not in _OF_AN_OUTER_JOB}
    outside |= {
        "BUILDKITE_BUILD_ID": str(uuid.uuid4()),
        "BUILDKITE_STEP_ID": str(uuid.uuid4()),
        "BUILDKITE_BUILD_CHECKOUT_PATH": str(Path.cwd()),
    }
    build = Build(step, folder, outside, Upload(interpolates, outside))
    build.manifests.mkdir()
    build.store.mkdir()
    return build
