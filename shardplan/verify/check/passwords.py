"""Whether a pipeline spells out the password of its store of claims."""

from collections.abc import Iterator, Sequence

from shardplan.model import STORE
from shardplan.pipeline import PipelineFile, lines_with_a_password
from shardplan.verify.findings import Finding


def exposed_passwords(files: Sequence[PipelineFile]) -> Iterator[Finding]:
    message = f"{STORE} holds a password here, which all who can see the pipeline or a job of it can read"
    fix = "Set it in the agent's `environment` hook, or as a Buildkite secret. Then change the password."
    for file in files:
        for line in lines_with_a_password(file):
            yield Finding(str(file.path), line, "exposed-password", message, fix)
