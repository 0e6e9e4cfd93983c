"""What an audit found out about one step."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shardplan.model.finding import AuditCode, AuditFinding


@dataclass
class ShardResult:
    index: int
    state: str = "missing"
    tests: int | None = None
    test_s: float | None = None
    wall_s: float | None = None
    forecast_s: float | None = None


@dataclass
class StepAudit:
    key: str
    build: str
    shards: list[ShardResult] = field(default_factory=list)
    findings: list[AuditFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Whole sentences on what was left out or is not proved.
    never_ran: str = ""  # Why no job of the step started, if none did.
    tests: int = 0  # Shown one by one, by pytest's manifests.
    names: int = 0  # Files or packages, shown by the manifests of `shardplan exec`.
    commands: int = 0  # Shown only as wholes, by logs.
    uncompared: set[str] = field(default_factory=set)  # The commands whose manifests hold no whole collection.
    # What a baseline is held against.
    seen_tests: dict[str, bool] = field(default_factory=dict)  # For each id, whether it was only ever skipped.
    seen_names: set[str] = field(default_factory=set)

    def add(self, code: AuditCode, message: str, test: str | None = None) -> None:
        self.findings.append(AuditFinding(code, message, test))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def see_test(self, name: str, *, skipped: bool) -> None:
        self.seen_tests[name] = skipped and self.seen_tests.get(name, True)

    @property
    def proved(self) -> list[str]:
        """The kinds of thing that are shown to have run exactly once. After a finding there are none."""
        if self.findings:
            return []
        counts = {"tests": self.tests, "names": self.names, "commands": self.commands}
        return [kind for kind, count in counts.items() if count]

    @property
    def collections_proved(self) -> bool:
        """Whether the shards are shown to have chosen from the same tests, in every command that they share."""
        return bool(self.tests or self.names) and not self.uncompared and not self.findings


def on_shards(shards: Iterable[int]) -> str:
    """Such as "on shard 0, 2"."""
    return "on shard " + ", ".join(map(str, sorted(shards)))
