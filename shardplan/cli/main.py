"""The `shardplan` command and its one error boundary."""

import importlib
import io
import sys

import click

from shardplan import __version__
from shardplan.errors import ShardplanError
from shardplan.report.output import warn

_MODULES = {
    name: name
    for name in "balance fetch history check run audit split backtest report fleet preflight example plugin".split()
} | {"import": "import_"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = importlib.import_module(f"shardplan.cli.{_MODULES[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ShardplanError as error:
            warn(error.with_hint(), prefix="error")
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            raise
        except OSError as error:
            warn(f"{error.filename or 'input or output'}: {error.strerror or error}", prefix="error")
            ctx.exit(2)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="shardplan")
def cli() -> None:
    """Pack long CI test steps into the fewest shards that meet a wall-time budget."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="shardplan")
