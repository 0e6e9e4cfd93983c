"""The programs that a machine may lack. The tests must pass with Python, bash and the usual Unix tools alone."""

import shutil

import pytest

OPTIONAL = ("busybox", "dash", "git", "go", "make", "node", "openssl", "redis-cli")


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
