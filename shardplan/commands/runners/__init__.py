"""Test runners: which tests a command selects, and what its output says about them.

To add a runner, add one module here that defines `RUNNER`. `base.Runner` says what it must offer.
"""

from shardplan.commands.runners.base import Runner
from shardplan.commands.runners.table import calls_in, selections
from shardplan.model import TestCall

__all__ = ["Runner", "TestCall", "calls_in", "selections"]
