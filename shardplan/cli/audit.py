from pathlib import Path

import click

from shardplan.cli.api import pipeline_api, pipeline_options
from shardplan.cli.options import PATH, settings_option, timings_option
from shardplan.cli.output import format_option, json_option, print_json
from shardplan.errors import InputError
from shardplan.history.job_reader import JobReader
from shardplan.report.audit_view import audits_as_json, audits_as_markdown, show_audits
from shardplan.report.output import warn
from shardplan.verify.audit import audit_step, hold_against
from shardplan.verify.baseline import read_baseline
from shardplan.verify.forecasts import add_forecasts
from shardplan.verify.proofs import Collector, Proofs
from shardplan.workspace import Workspace


@click.command("audit")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--step", "steps", multiple=True, metavar="KEY", help="Only this step, which must have evidence.")
@click.option("--baseline", type=PATH, help="An unsharded run's JUnit, log or `pytest --collect-only -q` output.")
@click.option("--build", help="Audit this build on Buildkite: its number, or its URL.")
@pipeline_options
@timings_option
@settings_option
@format_option
@json_option
def command(
    paths: tuple[str, ...],
    steps: tuple[str, ...],
    baseline: Path | None,
    build: str | None,
    org: str | None,
    pipeline: str | None,
    api_url: str,
    timings: tuple[Path, ...],
    settings: Path | None,
    output_format: str,
    as_json: bool,
) -> None:
    """After a build: did every test run exactly once?

    A PATH is a manifest, a job log, a folder of them, or a build's URL.  [default: any shardplan-manifests folder]
    """
    workspace = Workspace(timings=timings, settings=settings)
    collector = Collector(workspace.local_steps, workspace.config, steps)
    builds = [path for path in paths if path.startswith(("http://", "https://"))]
    builds += [build] if build else [pipeline] if pipeline and "/builds/" in pipeline else []
    if (files := [Path(path) for path in paths if path not in builds]) or not builds:
        collector.add_paths(files)
    for named in builds:
        api = pipeline_api(
            org, pipeline if named.isdecimal() else named, api_url, int(named) if named.isdecimal() else None
        )
        if api.address.build is None:
            raise InputError(f"{named!r} names no build", hint="Give its number, or a URL that ends in /builds/N.")
        collector.add_build(JobReader(api, workspace.local_steps, workspace.config, warn), api.builds((), 1)[0])
    audits = [audit_step(*place, proofs) for place, proofs in (collector.found or {("", ""): Proofs()}).items()]
    if baseline:
        hold_against(audits, read_baseline(baseline))
    add_forecasts(audits, workspace.local_steps, workspace.jobs)
    if as_json:
        print_json(audits_as_json(audits))
    elif output_format == "markdown":
        click.echo(audits_as_markdown(audits))
    else:
        show_audits(audits)
    raise SystemExit(int(any(audit.problems for audit in audits)))
