"""`shardplan preflight`: checks an agent's GPUs before a job starts its tests."""

import click

from shardplan.cli.options import DURATION, MEMORY, WAIT, json_option
from shardplan.cli.output import print_result
from shardplan.quantities import plural, show_memory
from shardplan.run.gpus import Probe, wait_until_ready
from shardplan.runtime.plans import NOT_READY_EXIT
from shardplan.text import inform


@click.command("preflight")
@click.option("--gpus", type=click.IntRange(1), default=1, show_default=True, help="Visible GPUs that the job needs.")
@click.option("--free-memory", type=MEMORY, help="Free memory that each must have, such as 20GiB.")
@click.option("--wait", type=WAIT, default="0s", help="How long to wait for a busy GPU, such as 5m.")
@click.option("--probe-timeout", type=DURATION, default="60s", show_default=True, help="When a probe counts as hung.")
@json_option
def command(gpus: int, free_memory: int | None, wait: float, probe_timeout: float, as_json: bool) -> None:
    """In a job: exit 75 unless the GPUs are ready."""
    probe = wait_until_ready(gpus, free_memory, wait, probe_timeout, _say_waiting)
    is_ready = probe.ready(free_memory) >= gpus
    line = f"GPUs {'ready' if is_ready else 'NOT ready'}: the job needs {_needed(gpus, free_memory)}; {_found(probe)}."
    found = [{"name": gpu.model, "free_bytes": gpu.free_bytes, "total_bytes": gpu.total_bytes} for gpu in probe.gpus]
    fields = {"ready": is_ready, "source": probe.source, "gpus": found, "problem": probe.problem or None}
    print_result(fields, line, as_json=as_json)
    raise SystemExit(0 if is_ready else NOT_READY_EXIT)


def _say_waiting(probe: Probe) -> None:
    inform(f"Waiting: {_found(probe)}.")


def _needed(gpus: int, free_memory: int | None) -> str:
    if free_memory:
        return f"{plural(gpus, 'GPU')} with {show_memory(free_memory)} free"
    return plural(gpus, "GPU")


def _found(probe: Probe) -> str:
    if probe.problem:
        return probe.problem
    if not probe.gpus:
        return f"{probe.source} sees no GPU"
    cards = []
    for gpu in probe.gpus:
        cards.append(f"{gpu.model} with {show_memory(gpu.free_bytes)} free of {show_memory(gpu.total_bytes)}")
    return f"{probe.source} sees {'; '.join(cards)}"
