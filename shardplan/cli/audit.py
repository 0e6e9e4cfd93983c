"""`shardplan audit`: reads what a finished build left."""

from pathlib import Path
from typing import Any

import click

from shardplan.cli.api import pipeline_api, pipeline_options
from shardplan.cli.options import PATH, format_option, json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Workspace, settings_option, timings_option
from shardplan.errors import InputError
from shardplan.history.api import JobReader, PipelineApi
from shardplan.report import AuditReport
from shardplan.text import warn
from shardplan.verify import Auditor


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
    form: str,
    as_json: bool,
    **given: Any,
) -> None:
    """After a build: did every test run exactly once?

    A PATH is a manifest, a job log, a folder of them, or a build's URL.  [default: any shardplan-manifests folder]
    """
    workspace = Workspace(**given)
    auditor = Auditor(workspace.local_steps, workspace.config, steps)
    builds = _builds_named(paths, build, pipeline)
    files = [Path(path) for path in paths if path not in builds]
    if files or not builds:
        auditor.add_paths(files)
    for named in builds:
        api = _api_for(named, org, pipeline, api_url)
        auditor.add_build(JobReader(api, workspace.local_steps, workspace.config, warn), api.builds((), 1)[0])

    audits = auditor.results(baseline=baseline, history=workspace.history)
    print_report(AuditReport(audits), as_json, form)
    raise SystemExit(int(any(audit.findings for audit in audits)))


def _builds_named(paths: tuple[str, ...], build: str | None, pipeline: str | None) -> list[str]:
    """Each is a build's URL or its number."""
    builds = [path for path in paths if path.startswith(("http://", "https://"))]
    if build:
        builds.append(build)
    elif pipeline and "/builds/" in pipeline:
        builds.append(pipeline)
    return builds


def _api_for(build: str, org: str | None, pipeline: str | None, api_url: str) -> PipelineApi:
    if build.isdecimal():
        return pipeline_api(org, pipeline, api_url, int(build))
    api = pipeline_api(org, build, api_url, None)
    if api.address.build is None:
        raise InputError(f"{build!r} names no build", hint="Give its number, or a URL that ends in /builds/N.")
    return api
