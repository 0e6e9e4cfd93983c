import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.plugin.buildkite import Build
from tests.harness import REPOSITORY, commit_all

VENDORED = "./.buildkite/plugins/shardplan"


@pytest.fixture(scope="session")
def agent_folder():
    program = shutil.which("buildkite-agent")
    if not program:
        pytest.skip("the real buildkite-agent is not on PATH; .ci/run installs it")
    return Path(program).parent


@pytest.fixture
def new_build(project, agent_folder):
    """Commits the project, with the plugin vendored, and starts a build of it."""
    shutil.copytree(REPOSITORY / "hooks", project.root / VENDORED / "hooks")
    shutil.copy(REPOSITORY / "plugin.yml", project.root / VENDORED)
    with ExitStack() as stack:

        def start(*arguments, **options):
            commit_all(project.root)
            return stack.enter_context(Build(project.root, agent_folder, *arguments, **options))

        yield start
