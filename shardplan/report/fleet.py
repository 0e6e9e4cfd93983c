"""A fleet's queues and what fits on them, and a build's dry run on them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from shardplan.model import Step
from shardplan.quantities import plural, show_memory, show_time
from shardplan.report.document import (
    Bar,
    Block,
    Code,
    Form,
    Gap,
    Line,
    Report,
    Row,
    Section,
    Segment,
    Span,
    Table,
    Text,
    Timeline,
    code,
    strong,
)
from shardplan.report.figures import Minutes, some_of

if TYPE_CHECKING:  # `balance` shows a build's line, and loads none of this unless it has a build to show.
    from shardplan.build import BuildPlan, Fleet, PlacedJob, Queue


@dataclass
class FleetReport(Report):
    fleet: "Fleet"
    past_queues: Mapping[Step, str]  # The queue that each step's history ran on.

    def document(self, form: Form) -> list[Block]:
        queues = Table([_queue_row(queue) for queue in self.fleet.queues], text=["queue", "model"])
        steps = Table([self._step_row(*jobs) for jobs in self._jobs_by_size()], text=["step", "on"])
        return [queues, Gap(), steps] if steps.rows else [queues]

    def _jobs_by_size(self) -> Iterator[tuple[Step, str]]:
        """A step stands once for each size of job that it has, with that many shards and its past queue."""
        for step, past_queue in self.past_queues.items():
            for gpus, count in Counter(step.gpus_by_shard).items():
                yield replace(step.of_size(gpus), count=count), past_queue

    def _step_row(self, step: Step, past_queue: str) -> Row:
        fields = self._step_as_json(step, past_queue)
        queues = self.fleet.holding(step, past_queue)
        on_gpus = step.has_gpus or any(queue.gpus_per_agent for queue in queues)
        cells: dict[str, Text | None] = {
            "step": code(step.key),
            "GPUs a job": str(step.gpus) if on_gpus else None,
            "shards": str(step.count),
            "fit at once": str(fields["fit_at_once"]),
            "on": fields["reason"] or ", ".join(fields["queues"]),
        }
        return Row(cells)

    def as_json(self) -> dict[str, Any]:
        return {
            "queues": [_queue_as_json(queue) for queue in self.fleet.queues],
            "steps": [self._step_as_json(*jobs) for jobs in self._jobs_by_size()],
        }

    def _step_as_json(self, step: Step, past_queue: str) -> dict[str, Any]:
        queues = self.fleet.holding(step, past_queue)
        agents = sum(queue.agents for queue in queues)
        return {
            "key": step.key,
            "queues": [queue.name for queue in queues],
            "gpus": step.gpus,
            "shards": step.count,
            "fit_at_once": min(agents, step.scheduling.concurrency or agents),
            "reason": self.fleet.why_not(step, past_queue),
        }


def _queue_row(queue: "Queue") -> Row:
    fields = _queue_as_json(queue)
    counts = {name: "n/a" if value is None else str(value) for name, value in fields.items()}
    cells: dict[str, Text | None] = {
        "queue": code(queue.name),
        "agents": counts["agents"],
        "busy": counts["busy"],
        "idle": counts["idle"],
        "GPUs each": counts["gpus_per_agent"],
        "GPUs": counts["gpus"],
        "memory": show_memory(queue.memory),
        "model": queue.gpu or None,
    }
    return Row(cells)


def _queue_as_json(queue: "Queue") -> dict[str, Any]:
    return {
        "name": queue.name,
        "agents": queue.agents,
        "busy": queue.busy,
        "idle": None if queue.busy is None else queue.agents - queue.busy,
        "gpus_per_agent": queue.gpus_per_agent,
        "gpus": None if queue.gpus_per_agent is None else queue.agents * queue.gpus_per_agent,
        "gpu": queue.gpu or None,
        "memory_bytes": queue.memory,
        "cost_per_hour": queue.cost_per_hour,
    }


def build_line(build: "BuildPlan") -> str:
    """A few sentences on the whole build."""
    run = build.placement
    on_gpus = bool(run.build.gpu_steps)
    figures = [str(Minutes.of(run, on_gpus))]
    if on_gpus or run.build.max_gpus:
        figures.append(f"{plural(run.peak_gpus, 'GPU')} at the peak")
    if run.cost is not None:
        figures.append(f"at a cost of {run.cost:,.2f}")
    sentences = [f"The build takes {show_time(run.finish_s)}: {', '.join(figures)}."]

    if len(build.alone.jobs) != len(run.jobs):
        alone = f"{show_time(build.alone.finish_s)} and {Minutes.of(build.alone, on_gpus)}"
        sentences.append(f"With each step planned alone: {alone}.")
    if run.over_cap:
        sentences.append(f"No count keeps it under `--max-gpus {run.build.max_gpus}`; set `concurrency` on the steps.")
    if run.untimed:
        sentences.append(f"Not counted, since they have no times: {some_of(run.untimed)}.")
    return " ".join(sentences)


def build_as_json(build: "BuildPlan") -> dict[str, Any]:
    run = build.placement
    return {
        "finish_s": run.finish_s,
        "gpu_minutes": run.gpu_minutes,
        "peak_gpus": run.peak_gpus,
        "cost": run.cost,
        "untimed": run.untimed,
        "planned_alone": {"finish_s": build.alone.finish_s, "gpu_minutes": build.alone.gpu_minutes},
    }


@dataclass
class PlacementReport(Report):
    build: "BuildPlan"
    commands: Sequence[str] = ()  # The line that runs each job by hand, if those were asked for.

    def document(self, form: Form) -> list[Block]:
        if form == "html":
            return [Section("The build on this fleet", [Line(build_line(self.build)), self._timeline()])]
        run = self.build.placement
        critical = set(run.critical_path)
        rows = []
        for job, fields in zip(run.jobs, self._jobs_as_json(), strict=True):
            cells: dict[str, Text] = {
                "job": code(_name_of(job)),
                "agent": Span(_agent_of(job) or "(none in the fleet)"),
                "wait": show_time(job.wait_s),
                "start": show_time(job.start_s),
                "finish": show_time(fields["finish_s"]),
                "": "critical" if job in critical else "",
            }
            rows.append(Row(cells))
        blocks: list[Block] = [
            Line(build_line(self.build), "strong"),
            Table(rows, text=["job", "agent", ""]),
            Line([strong("Critical path: "), Span(" -> ".join(map(_name_of, run.critical_path)))]),
        ]
        for job, command in zip(run.jobs, self.commands, strict=False):
            comment = Span(f"# {_name_of(job)}")
            blocks += [Gap(), Line(comment), Code(command, "sh")]
        return blocks

    def _timeline(self) -> Timeline:
        """A bar for each agent, and one for each job that runs outside the fleet."""
        run = self.build.placement
        critical = set(run.critical_path)
        by_agent = defaultdict(list)
        for job in sorted(run.jobs, key=lambda job: (job.queue, job.agent, job.start_s)):
            if not job.wall_s:
                continue  # Its time is unknown, which the sentence above the chart says.
            name = _name_of(job)
            tooltip = f"{name}: {show_time(job.start_s)} to {show_time(job.finish_s)}"
            segment = Segment(job.start_s, job.wall_s, "unit", tooltip, name)
            if job in critical:
                segment = segment._replace(kind="critical", label=f"* {name}")
            by_agent[_agent_of(job) or name].append(segment)
        bars = []
        for agent, segments in by_agent.items():
            bars.append(Bar(agent, show_time(segments[-1].end_s), segments))
        return Timeline(bars, legend={"critical": "* on the critical path"}, caption="One row for each agent.")

    def as_json(self) -> dict[str, Any]:
        jobs = self._jobs_as_json()
        for fields, command in zip(jobs, self.commands, strict=False):
            fields["command"] = command
        critical_path = [{"step": job.key, "shard": job.shard} for job in self.build.placement.critical_path]
        return {**build_as_json(self.build), "jobs": jobs, "critical_path": critical_path}

    def _jobs_as_json(self) -> list[dict[str, Any]]:
        untimed = set(self.build.placement.untimed)
        return [
            {
                "step": job.key,
                "shard": job.shard,
                "gpus": job.gpus,
                "queue": job.queue or None,
                "agent": _agent_of(job),
                "wait_s": job.wait_s,
                "start_s": job.start_s,
                "finish_s": None if job.key in untimed else job.finish_s,
            }
            for job in self.build.placement.jobs
        ]


def _name_of(job: "PlacedJob") -> str:
    return f"{job.key} shard {job.shard}" if job.shards > 1 else job.key


def _agent_of(job: "PlacedJob") -> str | None:
    return f"{job.queue}/{job.agent}" if job.queue else None
