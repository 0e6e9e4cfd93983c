"""Job records, from files, logs and Buildkite's API, and what they say about one step."""

from shardplan.history.builds import Exclusion, in_build_order
from shardplan.history.evidence import Evidence, Gathered, gather, gather_walls
from shardplan.history.folder import FOLDER_SUFFIX, HistoryFolder, require_steps
from shardplan.history.formats import Importer, TimingFile, outcomes_in, recorded_in
from shardplan.history.importing import ImportedFile, import_files
from shardplan.history.job_files import SUFFIX
from shardplan.history.logs.job_log import JobLog, read_job_log
from shardplan.history.logs.lines import MARKER_START, plain
from shardplan.history.logs.manifests import (
    MOST_SHARDS,
    ClaimResult,
    ClaimsRecord,
    Manifest,
    SharedCommand,
)
from shardplan.history.logs.parsing import day_in
from shardplan.history.logs.pytest_output import Session, collected_ids
from shardplan.history.logs.scan import is_log, scan_log
from shardplan.history.logs.scripts import step_of_log
from shardplan.history.logs.sections import Section
from shardplan.history.paths import same_path
from shardplan.history.records import History, Records, load_history
from shardplan.history.sizes import Cases
from shardplan.history.times import (
    WHOLE_COMMAND,
    ByBuild,
    CommandTimes,
    FileTable,
    Samples,
    SharedTime,
    recent_median,
    recent_medians,
)
from shardplan.history.units import NameTimes, StepHistory, UnitHistory, VersionChange, inventory
from shardplan.history.walls import MeasuredBuild, MeasuredShard, measured_builds, setup_samples

__all__ = [
    "FOLDER_SUFFIX",
    "MARKER_START",
    "MOST_SHARDS",
    "SUFFIX",
    "WHOLE_COMMAND",
    "ByBuild",
    "Cases",
    "ClaimResult",
    "ClaimsRecord",
    "CommandTimes",
    "Evidence",
    "Exclusion",
    "FileTable",
    "Gathered",
    "History",
    "HistoryFolder",
    "ImportedFile",
    "Importer",
    "JobLog",
    "Manifest",
    "MeasuredBuild",
    "MeasuredShard",
    "NameTimes",
    "Records",
    "Samples",
    "Section",
    "Session",
    "SharedCommand",
    "SharedTime",
    "StepHistory",
    "TimingFile",
    "UnitHistory",
    "VersionChange",
    "collected_ids",
    "day_in",
    "gather",
    "gather_walls",
    "import_files",
    "in_build_order",
    "inventory",
    "is_log",
    "load_history",
    "measured_builds",
    "outcomes_in",
    "plain",
    "read_job_log",
    "recent_median",
    "recent_medians",
    "recorded_in",
    "require_steps",
    "same_path",
    "scan_log",
    "setup_samples",
    "step_of_log",
]
