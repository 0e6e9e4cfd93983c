"""The evidence for one step in one build."""

from dataclasses import dataclass, field

from shardplan.history import ClaimsRecord, Manifest
from shardplan.model import Job
from shardplan.verify.earlier_shared_runs import Recorded
from shardplan.verify.shard_log import ShardLog


@dataclass
class Proofs:
    manifests: dict[str, Manifest] = field(default_factory=dict)  # By run, since a log repeats the file.
    logs: list[ShardLog] = field(default_factory=list)
    records: dict[object, ClaimsRecord] = field(default_factory=dict)  # One for each job.
    jobs: list[Job] = field(default_factory=list)  # What Buildkite says of those that were downloaded.
    count: int | None = None  # Of shards, as Buildkite ran it.
    never_ran: str = ""  # Why no job of the step started, if Buildkite says so.
    left_out: int = 0  # The number of manifests that an earlier run left.

    @property
    def is_empty(self) -> bool:
        return not self.manifests and not self.logs and not self.records

    @property
    def is_shared(self) -> bool:
        if self.records or any(log.is_shared for log in self.logs):
            return True
        return any(manifest.is_shared for manifest in self.manifests.values())

    @property
    def command_ids(self) -> set[str]:
        """Those of the plans that the manifests and records name."""
        ids: set[str] = set()
        for record in self.records.values():
            ids.update(command.id for command in record.commands)
        for manifest in self.manifests.values():
            ids.update(command.id for command in manifest.commands)
        return ids

    def add(self, recorded: Recorded) -> None:
        if isinstance(recorded, Manifest):
            self.manifests[recorded.run] = recorded
            return
        known = self.records.get(recorded.identity)
        if known is None or known.events < recorded.events:
            self.records[recorded.identity] = recorded
