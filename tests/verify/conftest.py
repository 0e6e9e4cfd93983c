from tests.cli.plugin.conftest import agent_folder, new_build
from tests.runtime.conftest import step
from tests.verify.shared_builds import _doubled_build, _retried_build, doubled, host, retried

__all__ = ["_doubled_build", "_retried_build", "agent_folder", "doubled", "host", "new_build", "retried", "step"]
