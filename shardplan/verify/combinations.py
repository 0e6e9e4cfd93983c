"""Parts the evidence of a matrix step by combination, so that each is audited as a step of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from shardplan.history import Manifest
from shardplan.model import Step
from shardplan.verify.attempts import KnownJob
from shardplan.verify.step_run import Evidence


def by_combination(evidence: Evidence, step: Step | None) -> dict[str, Evidence]:
    """By name. A step with no matrix has one part, with no name. `step` is the one in the pipelines here."""
    # Buildkite states no count for a matrix job.
    count = evidence.count if (evidence.count or 0) > 1 else None
    parts: dict[str, Evidence] = defaultdict(lambda: Evidence(count=count))
    name_of: dict[object, str] = {}
    for name, known in _named(evidence.jobs):
        parts[name].jobs.append(known)
        name_of |= dict.fromkeys([known.job.job, *(manifest.run for manifest in known.manifests)], name)
    name_of.pop("", None)
    for key, file in evidence.files.items():
        run = file.run if isinstance(file, Manifest) else None
        parts[name_of.get(run) or name_of.get(file.job) or file.combination].files[key] = file
    if not any(parts):
        return {"": evidence}

    for name in evidence.combinations or _expected(step, parts):
        parts.setdefault(name, Evidence(count=count or (step.count if step else None)))
    first = min(parts)
    parts[first] = replace(parts[first], left_out=evidence.left_out)
    return dict(sorted(parts.items()))


def _named(jobs: list[KnownJob]) -> Iterable[tuple[str, KnownJob]]:
    """Where a matrix job does not say its combination, each shard's jobs are dealt out, so that a lack still shows."""
    seen: Counter[int | None] = Counter()
    for known in jobs:
        name = known.job.combination or next((manifest.combination for manifest in known.manifests), "")
        if not name and known.log and known.log.script and known.log.script.is_of_a_matrix:
            seen[known.job.shard] += 1
            name = f"unnamed combination {seen[known.job.shard]}"
        yield name, known


def _expected(step: Step | None, found: Iterable[str]) -> list[str]:
    """The step's combinations, unless the build shows that it had another matrix, or an upload filled values in."""
    names = [combination.name for combination in step.matrix.combinations] if step and step.matrix else []
    is_alike = set(found) <= {"", *names} and not any("$" in name for name in names)
    return names if is_alike and step and not step.combination else []
