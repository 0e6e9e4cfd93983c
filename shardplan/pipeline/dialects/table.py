"""All the dialects."""

from functools import cache

from shardplan.discovery import members
from shardplan.model import Step
from shardplan.pipeline.dialects.base import CommandHeader, Dialect, MirrorName


@cache
def dialects() -> list[Dialect]:
    """Plain Buildkite comes last, and recognises everything."""
    return members("shardplan.pipeline.dialects", "DIALECT")


def dialect_of(step: Step) -> Dialect:
    return next(dialect for dialect in dialects() if dialect.name == step.dialect)


def command_headers() -> tuple[CommandHeader, ...]:
    return tuple(dialect.command_header for dialect in dialects() if dialect.command_header)


def side_files() -> tuple[str, ...]:
    """The names of the files, besides pipelines, that some dialect reads."""
    return tuple(name for dialect in dialects() for name in dialect.side_files)


def mirror_in(job_name: str) -> MirrorName | None:
    for dialect in dialects():
        if named := dialect.mirror_in(job_name):
            return named
    return None
