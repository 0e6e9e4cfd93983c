"""Job records, from files, logs and Buildkite's API, and what they say about one step."""

from shardplan.history.builds import Exclusion, in_build_order
from shardplan.history.evidence import Evidence, Gathered, gather, gather_walls
from shardplan.history.folder import FOLDER_SUFFIX, HistoryFolder, merged, require_steps
from shardplan.history.formats import Imported, Importer, TimingFile, outcomes_in, recorded_in, total_seconds
from shardplan.history.importing import ImportedFile, import_files
from shardplan.history.job_files import SUFFIX
from shardplan.history.logs.job_log import JobLog, read_job_log
from shardplan.history.logs.legacy import is_manifest, is_or_was_a_claims_record, job_log, junit, manifests_in
from shardplan.history.logs.log import Log, is_log_reply, read_log
from shardplan.history.logs.log_claims import CLAIM_START
from shardplan.history.logs.log_evidence import Report
from shardplan.history.logs.log_job import job_with_log, state_of
from shardplan.history.logs.log_lines import MARKER_START, header_starts
from shardplan.history.logs.log_script import scripts_of_log, step_that_ran
from shardplan.history.logs.log_spans import Span, sections
from shardplan.history.logs.log_stamps import has_timestamps, plain
from shardplan.history.logs.manifests import (
    MOST_SHARDS,
    ClaimResult,
    ClaimsRecord,
    Manifest,
    SharedCommand,
    read_claims_record,
    read_manifest,
)
from shardplan.history.logs.parsing import day_in
from shardplan.history.logs.pytest_output import Session, collected_ids
from shardplan.history.logs.scan import ScannedLog, is_log, scan_log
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
    "CLAIM_START",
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
    "Imported",
    "ImportedFile",
    "Importer",
    "JobLog",
    "Log",
    "Manifest",
    "MeasuredBuild",
    "MeasuredShard",
    "NameTimes",
    "Records",
    "Report",
    "RunPart",
    "Samples",
    "ScannedLog",
    "Section",
    "Session",
    "SharedCommand",
    "SharedTime",
    "Span",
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
    "has_timestamps",
    "header_starts",
    "import_files",
    "in_build_order",
    "inventory",
    "is_log",
    "is_log_reply",
    "is_manifest",
    "is_or_was_a_claims_record",
    "job_log",
    "job_with_log",
    "junit",
    "kept_on_one_worker",
    "load_history",
    "manifests_in",
    "measured_builds",
    "merged",
    "newest_builds",
    "outcomes_in",
    "plain",
    "read_claims_record",
    "read_job_log",
    "read_log",
    "read_manifest",
    "recent_median",
    "recent_medians",
    "recorded_in",
    "require_steps",
    "same_path",
    "scan_log",
    "scripts_of_log",
    "sections",
    "setup_samples",
    "state_of",
    "step_of_log",
    "step_that_ran",
    "times_of_names",
    "total_seconds",
    "without",
    "without_the_gone",
]
