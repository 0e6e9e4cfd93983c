"""Pipeline files: the only package that reads or writes their YAML, and that knows one dialect from another.

To add a dialect, add one module here that defines `DIALECT`. `base.Dialect` says what it must offer.
"""

from shardplan.pipeline.dialects.base import CommandHeader, Dialect
from shardplan.pipeline.dialects.table import command_headers, dialect_of, mirror_in, side_files

__all__ = ["CommandHeader", "Dialect", "command_headers", "dialect_of", "mirror_in", "side_files"]
