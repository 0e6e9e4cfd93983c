"""Job records, from files, logs and Buildkite's API, and what they say about one step."""

from shardplan.history.builds import Exclusion, in_build_order
from shardplan.history.evidence import Evidence, Gathered, gather, gather_walls
from shardplan.history.folder import FOLDER_SUFFIX, HistoryFolder, merged, require_steps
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
from shardplan.history.old_names import (
    Store,
    as_one_lane,
    asks_for_workers,
    build_positions,
    kept_on_one_worker,
    newest_builds,
    times_of_names,
    without,
)
from shardplan.history.own_times import RunPart, fixtures_in
from shardplan.history.paths import same_path
from shardplan.history.records import History, Records, load_history
from shardplan.history.times import (
    RECENT_STARTUPS,
    WHOLE_COMMAND,
    ByBuild,
    CommandTimes,
    FileTable,
    Samples,
    SharedTime,
    recent_median,
    recent_medians,
    without_the_gone,
)
from shardplan.history.units import NameTimes, StepHistory, UnitHistory, VersionChange, inventory
from shardplan.history.walls import MeasuredBuild, MeasuredShard, measured_builds, setup_samples

__all__ = [
    "FOLDER_SUFFIX",
    "MARKER_START",
    "MOST_SHARDS",
    "RECENT_STARTUPS",
    "SUFFIX",
    "WHOLE_COMMAND",
    "ByBuild",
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
    "RunPart",
    "Samples",
    "Section",
    "Session",
    "SharedCommand",
    "SharedTime",
    "StepHistory",
    "Store",
    "TimingFile",
    "UnitHistory",
    "VersionChange",
    "as_one_lane",
    "asks_for_workers",
    "build_positions",
    "collected_ids",
    "day_in",
    "fixtures_in",
    "gather",
    "gather_walls",
    "import_files",
    "in_build_order",
    "inventory",
    "is_log",
    "kept_on_one_worker",
    "load_history",
    "measured_builds",
    "merged",
    "newest_builds",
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
    "times_of_names",
    "without",
    "without_the_gone",
]
