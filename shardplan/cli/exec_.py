"""`shardplan exec`: runs this job's part of the names, with any runner."""

import os
from collections.abc import Sequence
from typing import Any, get_args

import click

from shardplan.cli.committed import committed_jobs
from shardplan.cli.options import json_option
from shardplan.cli.output import print_json
from shardplan.cli.workspace import Workspace, history_options
from shardplan.errors import InputError
from shardplan.plan import in_whole_files
from shardplan.quantities import plural
from shardplan.run.execution import (
    Parts,
    Reading,
    Record,
    RunnerLine,
    Shard,
    assign_names,
    command_text,
    inseparable,
    match_files,
    reading_of,
    refuse_other_tests,
    refuse_what_a_shell_expands,
    run_lister,
    run_part,
    runner_call,
    this_shard,
    words_for_runner,
)
from shardplan.text import inform, warn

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
        ctx.params["runner"] = args[dashes + 1 :]
        return []


@click.command("exec", cls=_RunnerAfterDashes, context_settings={"allow_extra_args": True})
@click.option("--files", "globs", multiple=True, metavar="GLOB", help="Split these files. Knows **. Repeatable.")
@click.option("--list", "listers", multiple=True, metavar="COMMAND", help="Split the lines that this command prints.")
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
    runner: Sequence[str],
    read_as: Reading | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Run this job's part of the names with any runner, and exit with its status.

    The names take the place of {}. The index and count are Buildkite's.
    """
    shard = this_shard()
    line = RunnerLine.parse(runner)
    source = _source(globs, listers)
    workspace = Workspace(**given)
    jobs = committed_jobs(workspace)
    reading = read_as or reading_of(runner)
    listing = words_for_runner(match_files(globs) if globs else run_lister(listers[0]), reading)
    line.refuse_options(listing)
    refuse_other_tests(*runner_call(runner))
    refuse_what_a_shell_expands(runner, listing)

    matching = inseparable(listing, reading)
    groups = in_whole_files(matching, workspace.config.for_step(os.environ.get("BUILDKITE_STEP_KEY", "")))
    parts = assign_names(groups, jobs, shard.total)
    own = parts.shards[shard.number]
    _announce(parts, shard, matching, expects_times=bool(jobs or given["timings"]))
    record = Record(command_text(source, line.program), shard, parts)
    is_own = set(own).issuperset
    part = [{name: listing[name] for name in group} for group in groups if is_own(group)]
    status = run_part(line, part, record, stdout=_STDERR if as_json else None)
    if as_json:
        print_json({"shard": shard.number, "count": shard.total, "units": own, "exit_status": status})
    raise SystemExit(status)


def _source(globs: Sequence[str], listers: Sequence[str]) -> list[str]:
    """The options that say where the names come from."""
    if len(listers) + bool(globs) != 1:
        raise InputError("exec takes its names from --files or from one --list", hint="Pass one of the two.")
    if listers:
        return ["--list", *listers]
    words = []
    for pattern in globs:
        words += ["--files", pattern]
    return words


def _announce(parts: Parts, shard: Shard, groups: list[list[str]], *, expects_times: bool) -> None:
    total = sum(map(len, groups))
    largest = max(groups, key=len)
    if len(largest) > 1 and shard.total > 1:
        example = f"{min(largest, key=len)} keeps {plural(len(largest) - 1, 'other')} with it"
        inform(f"A name stays on one shard with those that it may match: {example}.")
    if parts.warning:
        warn(parts.warning)
    if expects_times and parts.untimed:
        warn(f"{plural(len(parts.untimed), 'name')} of {total:,} had no time, such as {parts.untimed[0]}")
    own = len(parts.shards[shard.number])
    has = f"Shard {shard.number} of {shard.total} has {own:,} of {plural(total, 'name')}"
    if own:
        inform(f"{has}, balanced by {parts.balanced_by}.")
    else:
        inform(f"{has}, so the runner is not started.")
