"""Installs this checkout into a cache, once for each version of its source, and prints the program's path."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def version() -> str:
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted([CHECKOUT / "pyproject.toml", *(CHECKOUT / "shardplan").rglob("*")]):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(str(path.relative_to(CHECKOUT)).encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def install() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardplan"
    folder = Path(os.environ.get("SHARDPLAN_CACHE_DIR") or usual).resolve() / version()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The mark comes last, so an install that was cut short is done again.
        if not (folder / "complete").exists():
            print(f"Installing shardplan into {folder}", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True, stdout=sys.stderr)
            pip = [folder / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
            subprocess.run([*pip, "install", "--quiet", CHECKOUT], check=True, stdout=sys.stderr)
            (folder / "complete").touch()
    return folder / "bin" / "shardplan"


if __name__ == "__main__":
    try:
        print(install())
    except (OSError, subprocess.CalledProcessError) as error:
        remedy = "It needs Python 3.10 or newer with venv and pip, or `shardplan` on the agent's PATH."
        sys.exit(f"error: shardplan could not be installed ({error}). {remedy}")
