"""Test runners: which tests a command selects, and what its output says about them.

To add a runner, add one module here that defines `RUNNER`. `base.Runner` says what it must offer.
"""

from shardplan.model.test_call import TestCall
from shardplan.runners.base import Runner
from shardplan.runners.table import calls_in, selections

__all__ = ["Runner", "TestCall", "calls_in", "selections"]
