"""`shardplan exec`: runs this job's part of the names, with any runner."""

from collections.abc import Sequence
from typing import Any, get_args

import click

from shardplan.cli.committed import committed_jobs
from shardplan.cli.options import json_option
from shardplan.cli.output import print_json
from shardplan.cli.workspace import Workspace, history_options
from shardplan.errors import InputError
from shardplan.run.execution import Reading, Runner, Source, run_part, this_job

_STDERR = 2


class _RunnerAfterDashes(click.Command):
    """Takes the runner only from after `--`. Otherwise the files of a glob that the shell expanded would be run."""

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["(--files GLOB | --list COMMAND)", "[OPTIONS]", "-- RUNNER {}"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        dashes = args.index("--") if "--" in args else len(args)
        stray = super().parse_args(ctx, args[:dashes])
        if stray and not ctx.resilient_parsing:
            raise InputError("a word belongs to no option", hint="Quote each glob, and put -- before the runner.")
        ctx.params["line"] = args[dashes + 1 :]
        return []


@click.command("exec", cls=_RunnerAfterDashes, context_settings={"allow_extra_args": True})
@click.option("--files", "globs", multiple=True, metavar="GLOB", help="Split these files. Knows **. Repeatable.")
@click.option("--list", "listers", multiple=True, metavar="COMMAND", help="Split the lines that this command prints.")
@click.option("--shard", metavar="I/N", help="This is job I of N, counted from 1.  [default: as Buildkite says]")
@click.option(
    "--read-as",
    type=click.Choice(get_args(Reading)),
    help="How the runner reads a name.  [default: as the runner on the line is known to]",
)
@history_options
@json_option
def command(
    globs: Sequence[str],
    listers: Sequence[str],
    line: Sequence[str],
    shard: str | None,
    read_as: Reading | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Run this job's part of the tests, with any runner or CI.

    The names take the place of {}. It exits with the runner's status.
    """
    job = this_job(shard)
    runner = Runner(line, read_as)
    source = Source(globs, listers)
    workspace = Workspace(**given)
    stdout = _STDERR if as_json else None
    records = committed_jobs(workspace)
    history = records if records or workspace.timings else None
    names, status = run_part(job, source, runner, history, workspace.config, stdout)
    if as_json:
        print_json({"shard": job.shard, "count": job.shards, "units": names, "exit_status": status})
    raise SystemExit(status)
