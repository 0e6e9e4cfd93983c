"""What `check` and `audit` report. docs/safety.md explains each code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

AuditCode = Literal[
    "no-evidence",
    "missing-shard",
    "doubled-shard",
    "different-plans",
    "different-collections",
    "missing-session",
    "unsplit-session",
    "missing-test",
    "doubled-test",
    "not-reached",
    "newly-skipped",
]


@dataclass(frozen=True, order=True)
class Finding:
    """A fault in a pipeline file. A check of one step leaves it to its caller to name the file."""

    file: str = field(default="", kw_only=True)
    line: int
    code: str
    message: str
    fix: str = "Run `shardplan balance --write`."


@dataclass(frozen=True, order=True)
class Note:
    """A place in a pipeline file where `check` could neither prove the sharding nor show a fault."""

    file: str = field(default="", kw_only=True)
    line: int
    message: str


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    notes: list[Note]
    sharded_steps: int


@dataclass(frozen=True)
class AuditFinding:
    """A fault in a finished build."""

    code: AuditCode
    message: str
    test: str | None = None  # The test, function, file or command that it is about.


@dataclass(frozen=True)
class RanUnit:
    """A unit that a shard of a shared step started."""

    unit: str
    command: str
    owner: int | None  # The shard that the plan gave it to, if the evidence says.
    retry: int


@dataclass
class ShardResult:
    index: int
    state: str = "missing"
    tests: int | None = None
    test_s: float | None = None
    wall_s: float | None = None
    forecast_s: float | None = None
    gpus: int | None = None  # Set where its job was smaller than its step.
    # These are filled in only where shards share work.
    attempts: int = 0
    units: list[RanUnit] = field(default_factory=list)  # As it ran them, in all its attempts.

    @property
    def taken(self) -> list[RanUnit]:
        """The units that the plan gave to another shard."""
        return [unit for unit in self.units if unit.owner not in (self.index, None)]


@dataclass
class Seen:
    """What a baseline is held against."""

    tests: dict[str, bool] = field(default_factory=dict)  # For each id, whether it was only ever skipped.
    names: set[str] = field(default_factory=set)  # Those that `shardplan exec` gave to its runner.
    unlisted: set[str] = field(default_factory=set)  # Folders, files and tests that ran where no outcome was kept.
    needs_logs: list[str] = field(default_factory=list)  # The commands whose logs would list those.

    def add(self, test: str, *, skipped: bool) -> None:
        self.tests[test] = skipped and self.tests.get(test, True)


@dataclass
class StepAudit:
    key: str
    build: str
    combination: str = field(default="", kw_only=True)  # Each of a matrix step's has an audit of its own.
    shards: list[ShardResult] = field(default_factory=list)
    findings: list[AuditFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Whole sentences on what was left out or is not proved.
    has_evidence: bool = False  # Some job left a log, a manifest or a claims record.
    jobs_are_known: bool = False  # Buildkite listed them.
    never_ran: str = ""  # Why no job of the step started, if none did.
    tests: int = 0  # Shown one by one, by pytest's manifests.
    names: int = 0  # Files or packages, shown by the manifests of `shardplan exec`.
    commands: int = 0  # Shown only as wholes, by logs or claims records.
    collections_compared: bool = True  # False where some command's manifests hold no whole collection.
    seen: Seen = field(default_factory=Seen)
    # Where shards share work.
    is_shared: bool = False
    lacked_its_store: bool = False  # Some job had none, or met a fault in it.
    ran_again: int = 0  # How many tests and whole commands a retry ran again on the same shard.
    forecast_s: float | None = None  # The test time of all the shards together.

    def add(self, code: AuditCode, message: str, test: str | None = None) -> None:
        self.findings.append(AuditFinding(code, message, test))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def set_forecasts(self, test_s: Sequence[float]) -> None:
        """A shared step's forecast is for shards that all take part. Where one did not, only the total holds."""
        if self.is_shared and test_s:
            self.forecast_s = sum(test_s)
        all_took_part = all(shard.attempts == 1 and shard.state == "passed" for shard in self.shards)
        if self.is_shared and (self.lacked_its_store or not all_took_part):
            return
        for shard, seconds in zip(self.shards, test_s, strict=False):
            shard.forecast_s = seconds

    @property
    def proved(self) -> list[str]:
        """The kinds of thing that are shown to have run exactly once. After a finding there are none."""
        if self.findings:
            return []
        counts = {"tests": self.tests, "names": self.names, "commands": self.commands}
        return [kind for kind, count in counts.items() if count]

    @property
    def collections_proved(self) -> bool:
        """Whether the shards are shown to have chosen from the same tests, in every command that is cut."""
        return bool(self.tests or self.names) and self.collections_compared and not self.findings


def on_shards(shards: Iterable[int]) -> str:
    """Such as "on shard 0, 2"."""
    return "on shard " + ", ".join(map(str, sorted(shards)))
