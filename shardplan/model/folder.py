"""Where a command runs."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Folder:
    """A job's working directory, as a place in the local checkout."""

    path: Path = Path()
    mount: str = ""  # The absolute path at which the job sees the checkout, where that is known.

    def locate(self, name: str) -> Path:
        """The local path of what a command that runs here calls `name`."""
        if self.mount and (name == self.mount or name.startswith(self.mount + "/")):
            return Path(name.removeprefix(self.mount).strip("/"))
        return Path(os.path.normpath(self.path / name))

    def entered(self, name: str) -> "Folder":
        """The working directory after `cd name`."""
        return Folder(self.locate(name), self.mount)
