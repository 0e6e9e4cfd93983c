"""The `shardplan` command and its one error boundary."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from shardplan import __version__
from shardplan.errors import ShardplanError

# The module in this package that defines each subcommand as `command`. `--help` lists them in this order.
_MODULES = {
    "init": "init",
    "balance": "balance",
    "fetch": "fetch",
    "history": "history",
    "check": "check",
    "run": "run",
    "audit": "audit",
    "exec": "exec_",
    "split": "split",
    "backtest": "backtest",
    "report": "report",
    "insights": "insights",
    "fleet": "fleet",
    "preflight": "preflight",
    "example": "example",
    "schema": "schema",
    "plugin": "plugin",
    "import": "import_",
}
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def _one_thread_for_numpy() -> Iterator[None]:
    """As it loads, it starts a spinning thread for each core, which our small tables never use. No job may see this."""
    is_ours = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_BLAS_THREADS]


class _LazyGroup(click.Group):
    """Imports only the subcommand that is run, so that none waits for another's libraries to load."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        with _one_thread_for_numpy():
            module = importlib.import_module(f"shardplan.cli.{_MODULES[cmd_name]}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> object:
        from shardplan.text import warn  # It loads the model, which `--version` can do without.

        try:
            return super().invoke(ctx)
        except ShardplanError as error:
            warn(error.with_hint(), prefix="error")
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` closes the pipe.
        except OSError as error:
            place = error.filename or "input or output"
            warn(f"{place}: {error.strerror or error}", prefix="error")
            ctx.exit(2)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="shardplan")
def cli() -> None:
    """Pack long CI test steps into the fewest shards that meet a wall-time budget."""


def main() -> None:
    # A name that the terminal's encoding cannot show is printed with escapes, and does not end the run.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    collect_garbage_seldom()
    cli(prog_name="shardplan")


def collect_garbage_seldom() -> None:
    """A run makes many small objects that live to its end. By default Python would look through them all too often."""
    gc.set_threshold(2_000_000, 20, 20)
    atexit.register(gc.freeze)
