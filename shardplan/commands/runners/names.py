"""Any runner that we do not recognise. It is taken to run the paths on its command line."""

import re

from shardplan.commands.runners.base import Runner
from shardplan.model import Folder, TestCall, command_name, normal_target

_HAS_SLASH_OR_SUFFIX = re.compile(r"[\w./-]*(/|\.\w+)[\w./-]*")


class Names:
    name = "names"
    precedence = 100
    output_reader = None

    def calls_in(self, text: str) -> tuple[TestCall, ...]:
        words = [word.strip('"') for word in command_name(text).split()]
        paths = sorted(normal_target(word) for word in words if _looks_like_a_path(word))
        if not paths:
            return ()
        return (TestCall(tuple(paths), runner=self.name),)

    def is_visible(self, folder: Folder, call: TestCall) -> bool:
        return all(folder.locate(path).exists() for path in call.targets)

    def selected_files(self, folder: Folder, call: TestCall) -> list[str]:
        # Folders are left out, since only the runner knows which of their files are tests.
        return sorted({path for path in call.targets if folder.locate(path).is_file()})


def _looks_like_a_path(word: str) -> bool:
    if not _HAS_SLASH_OR_SUFFIX.fullmatch(word):
        return False
    is_option = word.startswith("-")
    is_number = word[0].isdigit()
    return not is_option and not is_number


RUNNER: Runner = Names()
