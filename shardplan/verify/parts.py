"""One shard's part of a session, and how it stands to the sessions before and after it in the same job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shardplan.history import Manifest
from shardplan.verify.attempts import CommandRun
from shardplan.verify.cases import function_of


@dataclass(frozen=True)
class Part:
    run: CommandRun
    position: int

    @property
    def manifest(self) -> Manifest:
        return self.run.sessions[self.position]

    @property
    def failures_before(self) -> list[Manifest]:
        return [session for session in self.run.sessions[: self.position] if session.state != "passed"]

    @property
    def is_retry(self) -> bool:
        return selects_only_from(self.failures_before, self.manifest)


def selects_only_from(failures: Sequence[Manifest], session: Manifest) -> bool:
    """Whether some sessions failed, and this shard's part shows nothing in this one that they did not select."""
    if any(failed.collection_digest == session.collection_digest != "" for failed in failures):
        return True
    tried: set[str] = set()
    for failed in failures:
        tried.update(function_of(name, failed) for name in failed.tests)
    own = {function_of(name, session) for name in session.tests}
    size = sum(failed.collection_size for failed in failures)
    return bool(failures) and own <= tried and (session.rerun or session.collection_size <= size)


def unfinished_tests(part: Part) -> list[str]:
    """The tests that did not run to their end, less those that a retry in the same job then ran."""
    manifest = part.manifest
    unfinished = [name for name, result in manifest.tests.items() if result.outcome in ("not run", "crashed")]
    if not unfinished or manifest.state == "passed":
        return unfinished
    cases = Counter(function_of(name, manifest) for name in manifest.tests)
    for later in part.run.sessions[part.position + 1 :]:
        ran = {name for name, result in later.tests.items() if result.outcome not in ("not run", "crashed")}
        cases_ran = Counter(function_of(name, later) for name in ran)
        whole = {function for function, count in cases.items() if cases_ran[function] >= count}
        unfinished = [name for name in unfinished if name not in ran and function_of(name, manifest) not in whole]
    return unfinished
