"""Stands in for `docker`. A container is a copy of the checkout at another path, with only the variables that it is given."""

import argparse
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

IMAGE = {"PATH": os.environ["IMAGE_PATH"], "PYTHONPATH": "image-lib", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--context")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("ps").add_argument("rest", nargs="*")
    commands.add_parser("pull").add_argument("image")
    commands.add_parser("image").add_argument("rest", nargs=argparse.REMAINDER)
    compose = commands.add_parser("compose")
    compose.add_argument("-f")
    for run in (commands.add_parser("run"), compose.add_subparsers().add_parser("run")):
        for flag in ("--rm", "-i", "-t", "-T", "--no-deps"):
            run.add_argument(flag, action="store_true")
        for names in (["-v"], ["-e", "--env"], ["--env-file"], ["--entrypoint"], ["--gpus"]):
            run.add_argument(*names, action="append", default=[])
        run.add_argument("image", choices=["img"])
        run.add_argument("rest", nargs=argparse.REMAINDER)
    return parser.parse_args()


def check_mounts(given, env):
    """The runtime must be mounted, and usable by a user who does not own it."""
    mounts = [Path(mount.partition(":")[2]) for mount in given.v if len(set(mount.split(":"))) == 1]
    runtime = Path(env["PYTHONPATH"].rpartition(":")[2])
    (mount,) = [mount for mount in mounts if mount in runtime.parents]
    for path in [mount, *mount.rglob("*")]:
        assert path.stat().st_mode & stat.S_IROTH, path
    for path in [*mount.glob("failures"), runtime.parent / "sessions", runtime.parent / "coverage"]:
        assert path.stat().st_mode & stat.S_IWOTH, path


def run(given):
    env = dict(IMAGE)
    lines = [line for file in given.env_file for line in Path(file).read_text().splitlines()]
    for line in lines + given.env:
        name, equals, value = line.partition("=")
        env[name] = value if equals else os.environ[name]
    if given.entrypoint:
        return subprocess.call(given.entrypoint + given.rest, env=env)
    check_mounts(given, env)
    app = shutil.copytree(Path.cwd(), Path(tempfile.mkdtemp(), "app"))
    # A container cannot write to the job's folder.
    shutil.rmtree("shardplan-manifests", ignore_errors=True)
    return subprocess.call(given.rest, cwd=app, env=env)


def main():
    given = parse()
    pulled = Path(os.environ["TMPDIR"], "pulled")
    if given.command == "ps":
        print("arguments", sys.argv[1:])
    elif given.command == "pull":
        pulled.touch()
    elif given.command == "image":
        if not pulled.exists():
            sys.exit("No such image")
        print(*(f"{name}={value}" for name, value in IMAGE.items()), sep="\n")
    else:
        sys.exit(run(given))


if __name__ == "__main__":
    main()
