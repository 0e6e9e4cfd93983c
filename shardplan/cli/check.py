"""`shardplan check`: looks for faults in the sharded steps, without running them."""

from typing import Any

import click

from shardplan.cli.options import DURATION, json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import (
    Workspace,
    history_options,
    interpolation_option,
    pipelines_argument,
    strictness_options,
)
from shardplan.report import CheckReport


@click.command("check")
@pipelines_argument
@click.option("--budget", type=DURATION, help="Also find the steps that no longer fit this wall time.")
@strictness_options
@history_options
@interpolation_option
@json_option
def command(as_json: bool, **given: Any) -> None:
    """Before a build: will every test run exactly once?

    It reads hand-written shards too.
    """
    checked = Workspace(**given).check()
    print_report(CheckReport(checked), as_json)
    raise SystemExit(int(bool(checked.findings)))
