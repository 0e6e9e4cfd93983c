"""`shardplan check`: looks for faults in the sharded steps, without running them."""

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
from shardplan.cli.output import json_option, print_json
from shardplan.cli.parsed import DURATION
from shardplan.cli.workspace import Workspace
from shardplan.report import findings_as_json, show_findings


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
    checked = Workspace(**given).check()
    if as_json:
        print_json(findings_as_json(checked))
    else:
        show_findings(checked)
    raise SystemExit(int(bool(checked.findings)))
