"""What one job was seen to do. Readers produce these records and the history keeps them."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["passed", "failed", "canceled", "timed_out"]

MAX_SECONDS = 30 * 24 * 3600.0  # No job runs this long, so a longer time is a fault in the input.
UNNUMBERED = "import-"  # How the name of a build starts, where a file was imported with no number.
MEDIANS = "medians"  # The build and the source of a record that sums up many builds, and counts as one.

WHOLE_COLLECTION = ""  # In a run's `sizes`, this stands for the command.

FIXTURES_WERE_TIMED = ""  # A run's `fixtures` hold this name if they were timed, even where none was costly.


@dataclass(frozen=True)
class Run:
    """One command's run in a job. Its `tests` are samples of their times, and so is `seconds` if the run passed."""

    command: str = ""  # Empty where the source names tests alone.
    nth: int = 1  # Tells apart commands of one step that read the same.
    state: State = "passed"
    seconds: float | None = None
    startup_s: float | None = None  # Paid once a command: the interpreter's start, imports and collection.
    partial: bool = False  # Other shards ran the rest of this command.
    tests: dict[str, float] = field(default_factory=dict)  # The files or test ids that passed.
    failed: dict[str, float] = field(default_factory=dict)
    cut_off: dict[str, float] = field(default_factory=dict)  # Still running at a time-out, so lower bounds.
    skipped: dict[str, float] = field(default_factory=dict)  # With the time that it took to skip each.
    wall_s: float | None = None  # A report's own time, where its tests ran side by side and their sum is no wall.
    fixtures: dict[str, float] = field(default_factory=dict)  # Each shared fixture's set-up and teardown.
    fixtures_on_a_worker: dict[str, float] = field(
        default_factory=dict
    )  # Where `fixtures` has only a fraction of that.
    needs: dict[str, list[str]] = field(default_factory=dict)  # Which tests need which of those fixtures.
    ties: dict[str, list[str]] = field(default_factory=dict)  # Each set of tests that no plan can part, by its first.
    # Where shards share work: the number of tests in the command, and in each file, that it ran only a part of.
    sizes: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One job of one build. Whatever its source could not show is None or empty."""

    step: str  # If empty, the record applies to any step that runs these units.
    build: str
    job: str = ""
    shard: int | None = None
    shards: int | None = None
    combination: str = ""  # Of its step's matrix, as `combination_name` spells it.
    queue: str = ""
    gpus: int | None = None  # Set where the job was smaller than its step. It is 0 where it may have had none.
    agent: str = ""  # The agent's host, or else its name.
    state: State = "passed"
    retried: bool = False  # A later attempt replaced this one.
    shared_attempt: int | None = None  # Where shards share work, the job's retry count.
    branch: str = ""
    commit: str = ""
    date: str = ""  # The day on which it ran, as 2026-03-09. Where the source has a time zone, it is the day in UTC.
    env: dict[str, str] = field(default_factory=dict)
    url: str = ""
    wall_s: float | None = None
    setup_s: float | None = None  # Paid once a job. It includes teardown.
    wait_s: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    source: str = ""
    runs: list[Run] = field(default_factory=list)

    @property
    def is_shared(self) -> bool:
        return self.shared_attempt is not None

    @property
    def is_shared_retry(self) -> bool:
        """It runs alone, and takes what the other shards happened to leave, so its wall is no sample of a shard's."""
        return bool(self.shared_attempt)

    @property
    def identity(self) -> tuple[str, str, int | None, str, str]:
        """Records of one step that agree in this are of the same job."""
        return self.build, self.queue, self.shard, self.job, self.combination
