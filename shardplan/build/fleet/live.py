"""The fleet as it is now, from the agents that Buildkite lists."""

from collections import defaultdict
from collections.abc import Iterable

from shardplan.build.fleet.capacity import Fleet, Queue
from shardplan.history.api import ApiAgent
from shardplan.quantities import parse_memory

# The agent tags that may give a number of GPUs. The first that an agent has is used.
_GPU_COUNT_TAGS = ("gpus", "gpus_per_agent", "gpu_count", "gpu-count", "num_gpus", "num-gpus")


def live_fleet(agents: Iterable[ApiAgent], known: Fleet | None) -> Fleet:
    """Buildkite tells how many agents there are and which are busy. The fleet file, or their tags, tell the rest."""
    connected: dict[str, list[ApiAgent]] = defaultdict(list)
    for agent in agents:
        if agent.connection_state == "connected":
            connected[agent.tags.get("queue") or agent.queue or "default"].append(agent)

    queues = []
    if known:
        for queue in known.queues:
            queues.append(queue.model_copy(update={"agents": len(connected[queue.name])}))
    for name in sorted(connected.keys() - {queue.name for queue in queues}):
        queues.append(_queue_from_tags(name, connected[name]))
    counted = []
    for queue in queues:
        busy = sum(1 for agent in connected[queue.name] if agent.job)
        counted.append(queue.with_busy(busy))
    # This skips validation, since a live fleet may have no queue at all.
    return Fleet.model_construct(queues=counted)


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
