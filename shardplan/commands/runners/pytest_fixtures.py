"""Whether the checkout shows fixtures that several tests share. Files are searched, never imported."""

import re
from pathlib import Path

from shardplan.commands.runners.pytest_files import text_of

_ACROSS_FILES = re.compile(r"""scope\s*=\s*["'](session|package)["']""")
_ACROSS_TESTS = re.compile(r"""scope\s*=\s*["'](module|class)["']|def (setUp(Class|Module)|setup_(class|module))\b""")


def shares_fixtures(path: Path, *, across_files: bool) -> bool:
    """Looks in the test file, and in each conftest.py above it up to the repository's root."""
    texts = [] if across_files else [text_of(path)]
    for folder in path.absolute().parents:
        texts.append(text_of(folder / "conftest.py"))
        if (folder / ".git").exists():
            break
    pattern = _ACROSS_FILES if across_files else _ACROSS_TESTS
    return any(map(pattern.search, texts))
