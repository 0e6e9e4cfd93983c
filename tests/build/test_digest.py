import json

import pytest

from tests.rest_api import api_job


@pytest.fixture
def refresh(build, api, monkeypatch):
    """Runs `mode: refresh` here, with an agent that appends each annotation to a file."""
    project = build.write(build.tests("a", [4, 4], depends_on="image-build"))
    agent = '#!/bin/sh\n[ "$1" != annotate ] || { echo "$@"; cat; echo; } >> annotations\n'
    project.write("bin/buildkite-agent", agent).chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    monkeypatch.setenv("BUILDKITE_ORGANIZATION_SLUG", "acme")
    monkeypatch.setenv("BUILDKITE_PIPELINE_SLUG", "ci")
    options = {"mode": "refresh", "budget": "20m", "api-url": api.url}
    monkeypatch.setenv("BUILDKITE_PLUGIN_CONFIGURATION", json.dumps(options))
    api.add_build(90, (api_job("image", "docker build .", 600, step_key="image-build"), None))
    return lambda: project.run("plugin")


def test_the_digest_counts_an_image_build_that_the_refresh_fetched(project, refresh):
    refresh()
    annotations = project.read("annotations")
    assert "--context shardplan-digest" in annotations and "| `image-build` | 1 |" in annotations
    assert "Every plan still holds" in annotations


def test_a_fault_in_the_digest_does_not_fail_the_refresh(project, refresh, monkeypatch):
    monkeypatch.setattr("shardplan.cli.plugin.refresh.analyse", lambda build: 1 / 0)
    assert "there is no digest: division by zero" in refresh().stderr
    assert "Every plan still holds" in project.read("annotations")


def test_an_image_build_that_got_slower_makes_the_digest_a_warning(project, api, refresh):
    for number in range(91, 99):
        seconds = 900 if number >= 95 else 600
        api.add_build(number, (api_job(f"image-{number}", "docker build .", seconds, step_key="image-build"), None))
    refresh()
    annotations = project.read("annotations")
    assert "since build `95`" in annotations
    assert any("shardplan-digest" in line and "warning" in line for line in annotations.splitlines())
