"""One call of a test runner, as read from a command line."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class TestCall:
    targets: tuple[str, ...]  # Paths and test ids, as the command spells them.
    ignored: tuple[str, ...] = ()  # Paths and globs that the command leaves out.
    filtered: bool = False  # An option, such as pytest's -k, leaves out some tests of the targets.
    by_package: bool = False  # The targets are installed packages, so they are not in the checkout.
    can_be_cut: bool = False  # The runtime can give each shard a part of its tests.
    rootdir: str = ""  # The folder that its reports name files from, where an option sets that.
    runner: str = field(kw_only=True)  # The name of the runner that read the call.

    def leaves_out(self, path: str) -> bool:
        for ignored in self.ignored:
            if path == ignored or path.startswith(ignored + "/") or fnmatchcase(path, ignored):
                return True
        return False
