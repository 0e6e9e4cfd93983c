"""Test runners."""

from shardplan.runners.pytest import TestCall, calls_in

__all__ = ["TestCall", "calls_in"]
