"""The queues and their agents: from the fleet file, or live."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr, model_validator

from shardplan.config import Memory
from shardplan.ingest.buildkite.replies import ApiAgent
from shardplan.model.step import Step
from shardplan.quantities import parse_memory, plural, show_memory
from shardplan.schema import Strict, load_model

MAX_AGENTS = 100_000
_GPU_COUNT_TAGS = ("gpus", "gpus_per_agent", "gpu_count", "gpu-count", "num_gpus", "num-gpus")

Host = Annotated[str, Field(pattern=r"^\w[\w.@:-]*$")]


class Queue(Strict):
    """An agent runs one job at a time."""

    name: str
    agents: Annotated[int, Field(ge=0, le=MAX_AGENTS)]
    gpus_per_agent: Annotated[int, Field(ge=0, le=1024)] | None  # None: its agents do not say
    gpu: str = ""
    memory: Memory | None = None  # of one GPU
    cost_per_hour: Annotated[float, Field(ge=0)] | None = None  # of one agent
    hosts: list[Host] = []
    devices: list[str] = []
    _busy: int | None = PrivateAttr(None)

    @property
    def busy(self) -> int | None:
        return self._busy

    def host_of(self, agent: int) -> str | None:
        return self.hosts[agent % len(self.hosts)] if self.hosts else None

    def why_not(self, step: Step) -> str | None:
        """What keeps its agents from holding a job of the step."""
        wanted = step.settings.preflight.free_memory if not isinstance(step.settings.preflight, bool | None) else None
        if not self.agents:
            return f"{self.name} has no agent"
        if self.gpus_per_agent is not None and step.stated_gpus and step.gpus > self.gpus_per_agent:
            return f"it needs {plural(step.gpus, 'GPU')}, and an agent of {self.name} has {self.gpus_per_agent}"
        if wanted and self.memory and wanted > self.memory:
            return f"it needs {show_memory(wanted)} a GPU, and {self.name} has {show_memory(self.memory)}"
        return None


class Fleet(Strict):
    format: Literal[1] = 1
    queues: Annotated[list[Queue], Field(min_length=1)]

    @model_validator(mode="after")
    def _names_differ(self) -> "Fleet":
        for name, times in Counter(queue.name for queue in self.queues).items():
            if times > 1:
                raise ValueError(f"two queues are named {name!r}; keep one")
        return self

    def serving(self, step: Step, lane: str = "") -> list[Queue]:
        """The queues that Buildkite could send the step to. `lane` is where its history ran."""
        by_name = {queue.name: [queue] for queue in self.queues}
        if named := (step.queue if "$" not in step.queue else "") or step.settings.queue:
            return by_name.get(named, [])
        by_device = [queue for queue in self.queues if step.device in (*queue.devices, queue.name)]
        if by_device or lane in by_name:
            return by_device or by_name[lane]
        if step.device:
            return [
                queue for queue in self.queues if not any(other.devices for other in self.queues) and not step.parent
            ]
        able = sorted(
            (queue for queue in self.queues if not queue.why_not(step)), key=lambda q: q.gpus_per_agent or 1024
        )
        return by_name.get("default") or able[:1] or self.queues

    def holding(self, step: Step, lane: str = "") -> list[Queue]:
        return [queue for queue in self.serving(step, lane) if not queue.why_not(step)]

    def why_not(self, step: Step, lane: str = "") -> str | None:
        if self.holding(step, lane):
            return None
        causes = [queue.why_not(step) or "" for queue in self.serving(step, lane)]
        target = (
            f"the queue {step.queue or step.settings.queue}"
            if step.queue or not step.device
            else f"the device {step.device}"
        )
        return "no agent can hold it: " + ("; ".join(causes[:3]) or f"the fleet does not list {target}")


def load_fleet(path: Path) -> Fleet:
    return load_model(path, Fleet, newest_format=1)


def live_fleet(agents: Iterable[ApiAgent], known: Fleet | None) -> Fleet:
    """Buildkite tells how many agents there are and which are busy. The file, or their tags, tell the rest."""
    by_queue: dict[str, list[ApiAgent]] = defaultdict(list)
    for agent in (agent for agent in agents if agent.connection_state == "connected"):
        by_queue[agent.tags.get("queue") or agent.queue or "default"].append(agent)
    listed = {queue.name: queue for queue in known.queues} if known else {}
    queues = []
    for name in [*listed, *sorted(by_queue.keys() - listed.keys())]:
        own = by_queue[name]
        queue = listed[name].model_copy(update={"agents": len(own)}) if name in listed else _from_tags(name, own)
        queue._busy = sum(bool(agent.job) for agent in own)
        queues.append(queue)
    return Fleet.model_construct(queues=queues)


def _from_tags(name: str, agents: list[ApiAgent]) -> Queue:
    counts = [next((agent.tags[tag] for tag in _GPU_COUNT_TAGS if tag in agent.tags), "") for agent in agents]
    gpus = min(map(int, counts)) if all(count.isdecimal() and len(count) < 4 for count in counts) else None
    try:
        memory = min(parse_memory(agent.tags.get("gpu_memory", "")) for agent in agents)
    except ValueError:
        memory = None
    queue = Queue(name=name, agents=len(agents), gpus_per_agent=gpus, gpu=agents[0].tags.get("gpu", ""))
    return queue.model_copy(update={"memory": memory})
