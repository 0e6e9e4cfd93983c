from dataclasses import asdict

import click

from shardplan.agent.preflight import NOT_READY_EXIT, Probe, wait_until_ready
from shardplan.cli.output import json_option, print_json
from shardplan.cli.parsed import DURATION, MEMORY, WAIT
from shardplan.quantities import plural, show_memory
from shardplan.report.output import inform
from shardplan.report.text import visible


@click.command("preflight")
@click.option("--gpus", type=click.IntRange(1), default=1, show_default=True, help="Visible GPUs that the job needs.")
@click.option("--free-memory", type=MEMORY, help="Free memory that each must have, such as 20GiB.")
@click.option("--wait", type=WAIT, default="0s", help="How long to wait for a busy GPU, such as 5m.")
@click.option("--probe-timeout", type=DURATION, default="60s", show_default=True, help="When a probe counts as hung.")
@json_option
def command(gpus: int, free_memory: int | None, wait: float, probe_timeout: float, as_json: bool) -> None:
    """On the agent, before any test: exit 75 unless the GPUs are ready."""

    def found_in(probe: Probe) -> str:
        cards = [
            f"{gpu.name} with {show_memory(gpu.free_bytes)} free of {show_memory(gpu.total_bytes)}"
            for gpu in probe.gpus
        ]
        return probe.problem or f"{probe.source} sees {'; '.join(cards) or 'no GPU'}"

    probe = wait_until_ready(gpus, free_memory, wait, probe_timeout, lambda busy: inform(f"Waiting: {found_in(busy)}."))
    is_ready = probe.ready(free_memory) >= gpus
    needs = plural(gpus, "GPU") + (f" with {show_memory(free_memory)} free" if free_memory else "")
    if as_json:
        print_json({"ready": is_ready, **asdict(probe), "problem": probe.problem or None})
    else:
        click.echo(visible(f"GPUs {'ready' if is_ready else 'NOT ready'}: the job needs {needs}; {found_in(probe)}."))
    raise SystemExit(0 if is_ready else NOT_READY_EXIT)
