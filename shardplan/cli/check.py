from dataclasses import asdict
from typing import Any

import click

from shardplan.cli.options import (
    PATH,
    exclude_option,
    interpolation_option,
    settings_option,
    strictness_options,
    timings_option,
)
from shardplan.cli.output import json_option, print_json, warn
from shardplan.cli.parsed import DURATION
from shardplan.cli.workspace import Workspace
from shardplan.history.lanes import History
from shardplan.pipeline.reader import read_pipelines
from shardplan.planning.planner import Planner
from shardplan.quantities import plural
from shardplan.report.console import Terminal
from shardplan.verify.check import check_steps, is_sharded
from shardplan.verify.forecasts import over_budget


@click.command("check")
@click.argument("pipelines", nargs=-1, type=PATH, metavar="[PIPELINE]...")
@click.option("--budget", type=DURATION, help="Also find the steps that no longer fit this wall time.")
@strictness_options
@timings_option
@exclude_option
@interpolation_option
@settings_option
@json_option
def command(as_json: bool, **given: Any) -> None:
    """Prove that sharded steps run each test once, hand-written ones too."""
    workspace = Workspace(**given)
    # File by file: two pipelines that are never uploaded together may share a key.
    steps = [step for path in workspace.paths for step in read_pipelines([path], workspace.config)]
    findings = check_steps(steps, workspace.dollar)
    if workspace.budget:
        if not workspace.jobs:
            warn("there is no history to hold against the budget; run `shardplan fetch`, or pass --timings")
        findings = sorted([*findings, *over_budget(Planner(steps, History(workspace.jobs), workspace.options))])
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        terminal = Terminal()
        for finding in findings:
            terminal.line(
                f"{finding.file}:{finding.line}: ", (finding.code, "bold red"), f" {finding.message}. {finding.fix}"
            )
        checked = plural(sum(map(is_sharded, steps)), "sharded step")
        terminal.line(f"{plural(len(findings), 'finding') if findings else 'No findings'} in {checked}.")
    raise SystemExit(int(bool(findings)))
