"""What one job was seen to do. Readers produce these records and the store keeps them."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["passed", "failed", "canceled", "timed_out"]

MAX_SECONDS = 30 * 24 * 3600.0


@dataclass
class Run:
    """One command's run in a job. Only a passed run's `seconds`, and `tests`, are duration samples."""

    command: str = ""  # empty where the source names tests alone
    nth: int = 1  # tells apart commands of one step that read the same
    state: State = "passed"
    seconds: float | None = None
    startup_s: float | None = None  # interpreter start, imports and collection
    partial: bool = False  # other shards ran the rest of this command
    tests: dict[str, float] = field(default_factory=dict)  # passing files or test ids
    failed: dict[str, float] = field(default_factory=dict)
    cut_off: dict[str, float] = field(default_factory=dict)  # still running at a time-out: lower bounds


@dataclass
class Job:
    """One job of one build. Whatever its source could not show is None or empty."""

    step: str  # empty: applies to any step that runs these units
    build: str
    job: str = ""
    shard: int | None = None
    shards: int | None = None
    queue: str = ""
    state: State = "passed"
    retried: bool = False  # a later attempt replaced this one
    branch: str = ""
    env: dict[str, str] = field(default_factory=dict)
    url: str = ""
    wall_s: float | None = None
    setup_s: float | None = None  # paid once a job: set-up and teardown
    wait_s: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    source: str = ""
    runs: list[Run] = field(default_factory=list)

    @property
    def identity(self) -> tuple[str, str, int | None, str]:
        return self.build, self.queue, self.shard, self.job
