"""Turns a file of any kind that holds times into job records. `importer` lists the kinds."""

from shardplan.history.formats.importer import Imported, Importer, outcomes_in
from shardplan.history.formats.job_files import recorded_in
from shardplan.history.formats.report import total_seconds
from shardplan.history.formats.source import TimingFile

__all__ = ["Imported", "Importer", "TimingFile", "outcomes_in", "recorded_in", "total_seconds"]
