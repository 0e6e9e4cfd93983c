from tests.plugin.conftest import agent_folder, new_build
from tests.runtime.conftest import step

__all__ = ["agent_folder", "new_build", "step"]
