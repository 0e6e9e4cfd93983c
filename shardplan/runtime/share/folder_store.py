"""A store in a folder. A name is a symbolic link, since making one is atomic with its value, on NFS too."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .store import KEEP_S, StoreError

_OWN_FOLDER = re.compile(r"shardplan-[0-9a-f]{32}")


class FolderStore:
    # A fake file system replaces these in every module's globals, but not in a class.
    _symlink = staticmethod(os.symlink)
    _readlink = staticmethod(os.readlink)
    _stat = staticmethod(os.stat)

    def __init__(self, root: Path, space: str, *, may_create: bool) -> None:
        """Only the step's own shell may create the folder. In a container it would be one that no other shard sees."""
        self._path = root / f"shardplan-{space}"
        self._folder = str(self._path)
        self._may_create = may_create

    def put_if_absent(self, name: str, value: str) -> str:
        self._find_folder()
        try:
            with suppress(FileExistsError):
                self._symlink(value, self._link(name))
            return self._readlink(self._link(name))
        except OSError as error:
            # NFS can report a failure for a link that it made.
            is_refusal = isinstance(error, PermissionError)
            raise StoreError(
                f"the folder cannot be written ({error.strerror})", may_have_written=not is_refusal
            ) from None

    def read(self, names: Sequence[str]) -> list[str | None]:
        self._find_folder()
        return [self._value_of(name) for name in names]

    def close(self) -> None:
        """It holds nothing open."""

    def _value_of(self, name: str) -> str | None:
        try:
            return self._readlink(self._link(name))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"the folder cannot be read ({error.strerror})") from None

    def _link(self, name: str) -> str:
        return f"{self._folder}/{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:32]}"

    def _find_folder(self) -> None:
        try:
            self._stat(self._folder)
            return
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(f"the folder cannot be read ({error.strerror})") from None
        if not self._may_create:
            raise StoreError("the folder is gone, or pytest runs in a container that does not mount it")
        try:
            _make_folder(self._path)
        except OSError as error:
            raise StoreError(f"the folder cannot be made ({error.strerror})") from None
        _remove_old_builds(self._path.parent)


def _make_folder(path: Path) -> None:
    """Whoever may write its parent may write it, whatever the umask. It gets its name only once that is so."""
    if not path.parent.exists():
        _make_folder(path.parent)
    parent = path.parent.stat()
    draft = path.with_name(f"shardplan-{os.urandom(16).hex()}")
    draft.mkdir()
    try:
        (draft / ".shardplan").touch()  # A rename would replace another shard's folder while that was empty.
        with suppress(OSError):
            os.chown(draft, -1, parent.st_gid)
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(parent.st_mode) & ~stat.S_ISVTX)  # Another user may be the one to clean up.
        draft.rename(path)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not path.is_dir():
            raise


def _remove_old_builds(root: Path) -> None:
    with suppress(OSError):
        for folder in root.iterdir():
            if _OWN_FOLDER.fullmatch(folder.name) and time.time() - folder.lstat().st_mtime > KEEP_S:
                shutil.rmtree(folder, ignore_errors=True)
