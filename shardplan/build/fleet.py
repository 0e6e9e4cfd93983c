"""The fleet: its queues, their agents, and which steps they can hold. A file describes it, or Buildkite does."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr, model_validator

from shardplan.config import Memory
from shardplan.history.api import ApiAgent
from shardplan.model import Step
from shardplan.quantities import parse_memory, plural, show_memory
from shardplan.schema import Strict, load_model

# The agent tags that may give a number of GPUs. The first that an agent has is used.
_GPU_COUNT_TAGS = ("gpus", "gpus_per_agent", "gpu_count", "gpu-count", "num_gpus", "num-gpus")

# Bounds on a fleet file's numbers, far above any real fleet, so that a slip of the keyboard is caught.
_MAX_AGENTS = 100_000
_MAX_GPUS_PER_AGENT = 1024

_CAUSES_SHOWN = 3  # A step may be tried on every queue, and the reason for refusing it must stay short.

Host = Annotated[str, Field(pattern=r"^\w[\w.@:-]*$")]


class Queue(Strict):
    """A pool of like agents, each of which runs one job at a time."""

    name: str
    agents: Annotated[int, Field(ge=0, le=_MAX_AGENTS)]
    gpus_per_agent: Annotated[int, Field(ge=0, le=_MAX_GPUS_PER_AGENT)] | None  # None where its agents do not say.
    gpu: str = ""
    memory: Memory | None = None  # Of one GPU.
    cost_per_hour: Annotated[float, Field(ge=0)] | None = None  # Of one agent.
    hosts: list[Host] = []
    devices: list[str] = []
    _busy: int | None = PrivateAttr(None)

    @property
    def busy(self) -> int | None:
        """How many agents are running a job. Only Buildkite knows, so a fleet file cannot set it."""
        return self._busy

    def with_agents(self, agents: list[ApiAgent]) -> "Queue":
        queue = self.model_copy(update={"agents": len(agents)})
        queue._busy = sum(1 for agent in agents if agent.job)
        return queue

    def host_of(self, agent: int) -> str | None:
        if not self.hosts:
            return None
        return self.hosts[agent % len(self.hosts)]

    def why_not(self, step: Step) -> str | None:
        """Why its agents cannot hold a job of the step, or None if they can."""
        if not self.agents:
            return f"{self.name} has no agent"
        if self.gpus_per_agent is not None and step.stated_gpus and step.gpus > self.gpus_per_agent:
            return f"it needs {plural(step.gpus, 'GPU')}, and an agent of {self.name} has {self.gpus_per_agent}"
        needed = _memory_needed(step)
        if needed and self.memory and needed > self.memory:
            return f"it needs {show_memory(needed)} a GPU, and {self.name} has {show_memory(self.memory)}"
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

    def serving(self, step: Step, past_queue: str = "") -> list[Queue]:
        """The queues that Buildkite could send the step to. Its history ran on `past_queue`."""
        if name := _queue_named_by(step):
            return self._named(name)
        if for_device := [queue for queue in self.queues if step.scheduling.device in (*queue.devices, queue.name)]:
            return for_device
        if from_history := self._named(past_queue):
            return from_history
        if step.scheduling.device:
            return self._for_unlisted_device(step)
        return self._named("default") or self._smallest_that_holds(step) or self.queues

    def holding(self, step: Step, past_queue: str = "") -> list[Queue]:
        """Those of the serving queues whose agents can hold a job of the step."""
        return [queue for queue in self.serving(step, past_queue) if not queue.why_not(step)]

    def why_not(self, step: Step, past_queue: str = "") -> str | None:
        """Why the fleet cannot run the step, or None if it can."""
        if self.holding(step, past_queue):
            return None
        causes = [queue.why_not(step) or "" for queue in self.serving(step, past_queue)]
        if causes:
            cause = "; ".join(causes[:_CAUSES_SHOWN])
        elif step.scheduling.device and not step.scheduling.queue:
            cause = f"the fleet does not list the device {step.scheduling.device}"
        else:
            cause = f"the fleet does not list the queue {step.scheduling.queue or step.settings.queue}"
        return f"no agent can hold it: {cause}"

    def _named(self, name: str) -> list[Queue]:
        return [queue for queue in self.queues if queue.name == name]

    def _for_unlisted_device(self, step: Step) -> list[Queue]:
        """A fleet that lists no devices is taken to serve any step, but not its copies, which need other hardware."""
        if step is not step.head or any(queue.devices for queue in self.queues):
            return []
        return list(self.queues)

    def _smallest_that_holds(self, step: Step) -> list[Queue]:
        able = [queue for queue in self.queues if not queue.why_not(step)]
        # Queues with no GPUs, or an unknown number, come last.
        able.sort(key=lambda queue: queue.gpus_per_agent or _MAX_GPUS_PER_AGENT)
        return able[:1]


def _queue_named_by(step: Step) -> str | None:
    """A name with a variable in it is not known until the upload, so the step's setting stands in for it."""
    if step.scheduling.queue and "$" not in step.scheduling.queue:
        return step.scheduling.queue
    return step.settings.queue


def _memory_needed(step: Step) -> int | None:
    preflight = step.settings.preflight
    if preflight is None or isinstance(preflight, bool):
        return None
    return preflight.free_memory


def load_fleet(path: Path) -> Fleet:
    return load_model(path, Fleet, newest_format=1)


def live_fleet(agents: Iterable[ApiAgent], known: Fleet | None) -> Fleet:
    """Buildkite tells how many agents there are and which are busy. The fleet file, or their tags, tell the rest."""
    connected: dict[str, list[ApiAgent]] = defaultdict(list)
    for agent in agents:
        if agent.connection_state == "connected":
            connected[agent.tags.get("queue") or agent.queue or "default"].append(agent)

    queues = list(known.queues) if known else []
    for name in sorted(connected.keys() - {queue.name for queue in queues}):
        queues.append(_queue_from_tags(name, connected[name]))
    # This skips validation, since a live fleet may have no queue at all.
    return Fleet.model_construct(queues=[queue.with_agents(connected[queue.name]) for queue in queues])


def _queue_from_tags(name: str, agents: list[ApiAgent]) -> Queue:
    """A job may land on any of the agents, so the queue gets the figures of the smallest."""
    gpu = agents[0].tags.get("gpu", "")
    queue = Queue(name=name, agents=len(agents), gpus_per_agent=_fewest_gpus(agents), gpu=gpu)
    # The constructor takes memory only as text with a unit.
    return queue.model_copy(update={"memory": _least_memory(agents)})


def _fewest_gpus(agents: list[ApiAgent]) -> int | None:
    counts = []
    for agent in agents:
        count = next((agent.tags[tag] for tag in _GPU_COUNT_TAGS if tag in agent.tags), "")
        if not count.isdecimal() or len(count) > 3:
            return None
        counts.append(int(count))
    return min(counts)


def _least_memory(agents: list[ApiAgent]) -> int | None:
    try:
        return min(parse_memory(agent.tags.get("gpu_memory", "")) for agent in agents)
    except ValueError:
        return None
