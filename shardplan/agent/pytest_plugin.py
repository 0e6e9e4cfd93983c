"""Runs one shard's part of a pytest command, by a frozen plan, and records what it did.

It serves the steps that pass `--shardplan`, and is inert without that option. Such steps are checked in, and users copy
this one file into their images as `shardplan_pytest.py`. So it must stay one file that imports only the standard
library and pytest, and it must keep choosing the same owners and writing the same manifests.

Invariant: a test's owner depends only on the plan, the test's path and the ids in its own function. Every shard
therefore finds the same owner, whatever order it collects in.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import sys
import time
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

FORMAT = 1
# It keeps a small packed plan from unpacking into all of the job's memory.
MAX_PLAN_BYTES = 64 << 20
MANIFEST_FOLDER = "shardplan-manifests"
# EX_CONFIG in sysexits.h. pytest's own statuses end at 5.
WRONG_SHARD_EXIT = 78

_NO_TESTS_COLLECTED = 5
_INLINE_PREFIX = "inline."
# With its prefix, a line of the manifest stays under 4,096 bytes, which Linux writes to a pipe in one piece.
_LOG_LINE_LENGTH = 4000
# A process that is this much older than the import of this file did other work first, or its clock is another's.
_LONGEST_START_S = 60
_LOADED_AT = time.monotonic()

_Hook = TypeVar("_Hook", bound=Callable[..., Any])


def _hook(**options: bool) -> Callable[[_Hook], _Hook]:
    """Stands in for pytest.hookimpl. The planner imports this file too, where pytest may not be installed."""

    def mark(function: _Hook) -> _Hook:
        function.__dict__["pytest_impl"] = options
        return function

    return mark


class PlanError(Exception):
    pass


def identity_of(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]


def packed(data: dict[str, Any]) -> str:
    """The data as one short word that is safe in a command line and in a log."""
    as_json = json.dumps(data, separators=(",", ":"))
    return base64.urlsafe_b64encode(zlib.compress(as_json.encode(), 9)).decode()


def unpacked(text: str, limit: int = MAX_PLAN_BYTES) -> bytes:
    return zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), limit)


def split_reference(reference: str) -> tuple[str, str, str]:
    """Where the plan is, its identity, and the command's id."""
    parts = re.fullmatch(r"(.+)@(\w+):(\w+)", reference)
    if not parts:
        raise PlanError(f"{reference[:80]!r} does not name a plan")
    return parts[1], parts[2], parts[3]


def load_plan(reference: str, folders: Iterable[Path]) -> dict[str, Any]:
    source, identity, command = split_reference(reference)
    is_inline = source.startswith(_INLINE_PREFIX)
    name = "the inline plan" if is_inline else f"the plan {source}"
    try:
        plan = json.loads(unpacked(source[len(_INLINE_PREFIX) :]) if is_inline else _read_plan_file(source, folders))
        if plan["format"] > FORMAT:
            raise PlanError(f"{name} has format {plan['format']}, from a newer shardplan")
        if not is_inline and identity_of(plan) != identity:
            raise PlanError(f"{name} is not the one that the step was written with")
        if command not in [entry["id"] for entry in plan["commands"]]:
            raise PlanError(f"{name} does not hold this command")
    except (OSError, ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise PlanError(f"{name} cannot be read ({error})") from error
    return dict(plan)


def _read_plan_file(source: str, folders: Iterable[Path]) -> bytes:
    for folder in folders:
        path = folder / source
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_PLAN_BYTES)
    raise PlanError(f"the plan {source} is missing")


def function_of(inside: str) -> str:
    """`inside` is the part of a test's id after the file, such as `TestA::test_b[case]`."""
    return inside.partition("[")[0]


def _inside_of(test_id: str) -> str:
    return test_id.partition("::")[2]


def has_positional_ids(cases: Iterable[str]) -> bool:
    """Ids such as `arg0` and `arg1` name a place in a list, which another process may fill in another order."""
    words: set[str] = set()
    for case in cases:
        _, _, parameters = case.partition("[")
        words.update(re.split(r"[-\[\]]", parameters))
    for word in words:
        is_first_of_a_list = word.endswith("0") and "." not in word and re.search(r"\D0$", word)
        if is_first_of_a_list and word[:-1] + "1" in words:
            return True
    return False


class Owners:
    """Which shard runs what, for one command."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        self._shards = sorted(shards)
        self._files: dict[str, dict[str, int]] = defaultdict(dict)
        for unit, shard in sorted(units.items()):
            file, _, inside = unit.partition("::")
            path_ending = re.sub(r"^(\.\./|/)+", "", file)
            self._files[path_ending][inside] = shard

    def parts_of(self, path: str) -> dict[str, int]:
        """The file's parts and their shards; the part "" is all of it. Any working directory gives the same answer."""
        names = path.split("/")
        for at in range(len(names)):
            if parts := self._files.get("/".join(names[at:])):
                return parts
        return {"": _by_hash(names[-1], self._shards)}

    def of_test(self, path: str, inside: str) -> int:
        return self.within(self.parts_of(path), inside)

    @staticmethod
    def within(parts: dict[str, int], inside: str) -> int:
        """The shard of the narrowest part that holds the test: its case, function, class or file."""
        if inside in parts:
            return parts[inside]
        function = function_of(inside)
        scope = function
        while scope and scope not in parts:
            scope, _, _ = scope.rpartition("::")
        if scope in parts:
            return parts[scope]
        # Each process may give a case another id, so the cases that the plan does not know go by their function.
        return _by_hash(function, sorted(set(parts.values())))


def _by_hash(name: str, shards: Sequence[int]) -> int:
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return shards[int(digest[:8], 16) % len(shards)]


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("shardplan").addoption("--shardplan", metavar="PLAN", help="run this shard's part of a frozen plan")


def pytest_configure(config: Any) -> None:
    reference = config.getoption("shardplan")
    if reference is None:
        return
    _refuse_other_sharders(config)
    plan = _plan_for(config, reference)
    _, identity, command = split_reference(reference)
    entry = next(entry for entry in plan["commands"] if entry["id"] == command)
    index = _shard_index(entry["shards"], plan["count"])
    selector = _Selector(config, Owners(entry["shards"], entry.get("units", {})), index)
    config.pluginmanager.register(selector, "shardplan-selector")
    is_xdist_worker = hasattr(config, "workerinput")
    if not is_xdist_worker:
        config.pluginmanager.register(_Recorder(config, selector, plan, identity, command), "shardplan-recorder")


def _refuse_other_sharders(config: Any) -> None:
    import pytest

    uses_pytest_split = getattr(config.option, "splits", None)
    uses_pytest_shard = (getattr(config.option, "num_shards", None) or 1) > 1
    if uses_pytest_split or uses_pytest_shard:
        raise pytest.UsageError("shardplan: another plugin shards this run too; remove --splits or --num-shards")


def _plan_for(config: Any, reference: str) -> dict[str, Any]:
    import pytest

    start = config.invocation_params.dir
    checkout = Path(os.environ.get("BUILDKITE_BUILD_CHECKOUT_PATH", "."))
    try:
        return load_plan(reference, [start, *start.parents, config.rootpath, checkout])
    except PlanError as error:
        raise pytest.UsageError(f"shardplan: {error}. Run `shardplan balance --write`, and commit the plan.") from None


def _shard_index(planned_shards: list[int], planned_count: int) -> int:
    """This job's index. pytest exits if the command was not planned for this job."""
    import pytest

    index = os.environ.get("BUILDKITE_PARALLEL_JOB", "")
    count = os.environ.get("BUILDKITE_PARALLEL_JOB_COUNT", "")
    if count != str(planned_count) or index not in map(str, planned_shards):
        planned = f"shards {planned_shards} of {planned_count}"
        pytest.exit(f"shardplan planned this command for {planned}, but this job is {index}/{count}", WRONG_SHARD_EXIT)
    return int(index)


class _Selector:
    """Leaves out the files and tests that other shards own."""

    def __init__(self, config: Any, owners: Owners, index: int) -> None:
        self.config = config
        self.owners = owners
        self.index = index
        self.found: dict[str, Any] = {}  # what collection showed; xdist's workers send it to the controller
        self._own_files: set[str] = set()
        self._skipped: list[Any] = []
        self._looking_at_all = False
        self._names: dict[Path, str] = {}
        # pytest must find a test that the command names, so such a file is imported on each shard.
        self._named_modules = _modules_of_named_tests(config.args)

    def name_of(self, path: Path) -> str:
        if path not in self._names:
            self._names[path] = Path(os.path.relpath(path, self._root_of(path))).as_posix()
        return self._names[path]

    def _root_of(self, path: Path) -> Path:
        """The working directory. With --pyargs, it is the folder that the file's package is imported from."""
        working_directory: Path = self.config.invocation_params.dir
        if not self.config.getoption("pyargs"):
            return working_directory
        roots = [Path(root) for root in sys.path if root]
        above = [root for root in roots if root in path.parents and not (root / "__init__.py").exists()]
        return max(above, key=lambda root: len(root.parts), default=working_directory)

    @_hook(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        """An empty report for another shard's file keeps pytest from importing it."""
        import pytest

        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if self._looking_at_all or not is_file:
            return None
        if self.index in self.owners.parts_of(collector.path.as_posix()).values():
            self._own_files.add(self.name_of(collector.path))
        elif collector.path.stem not in self._named_modules:
            self._skipped.append(collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @_hook(hookwrapper=True)
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Generator[None, Any, None]:
        if self._looking_at_all:
            yield
            return
        # Owners are decided before -k, -m and other plugins drop or rename any test.
        owner = self._owners_of(items)
        yield
        if added := [item for item in items if id(item) not in owner]:
            owner.update(self._owners_of(added))
        others = [item for item in items if owner[id(item)] != self.index]
        items[:] = [item for item in items if owner[id(item)] == self.index]
        if others:
            self.config.hook.pytest_deselected(items=others)
        self._note_collection(session, items, others)

    def _note_collection(self, session: Any, own: list[Any], others: list[Any]) -> None:
        selected = {item.nodeid: self._id_of(item) for item in own}
        own_functions = {function_of(_inside_of(name)) for name in selected.values()}
        self.found = {
            "selected": selected,
            "own_files": sorted(self._own_files),
            "left_files": sorted({self.name_of(collector.path) for collector in self._skipped}),
            "left_tests": dict(Counter(self._left_name(item, own_functions) for item in others)),
            "others_have_tests": bool(own or others) or self._skipped_files_have_tests(session),
        }
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["shardplan"] = json.dumps(self.found)

    def _id_of(self, item: Any) -> str:
        return f"{self.name_of(item.path)}::{_inside_of(item.nodeid)}"

    def _left_name(self, item: Any, own_functions: set[str]) -> str:
        """A function that is left whole is named as one, since its cases' ids may differ from run to run."""
        file, _, inside = self._id_of(item).partition("::")
        function = function_of(inside)
        if function in own_functions:
            return f"{file}::{inside}"
        return f"{file}::{function}"

    def _owners_of(self, items: list[Any]) -> dict[int, int]:
        """Each item's shard, by the item's `id()`."""
        owner: dict[int, int] = {}
        parts: dict[Path, dict[str, int]] = {}
        cases_of_function: dict[tuple[Path, str], list[Any]] = defaultdict(list)
        for item in items:
            if item.path not in parts:
                parts[item.path] = self.owners.parts_of(item.path.as_posix())
            inside = _inside_of(item.nodeid)
            owner[id(item)] = Owners.within(parts[item.path], inside)
            if len(parts[item.path]) > 1:
                cases_of_function[item.path, function_of(inside)].append(item)
        for cases in cases_of_function.values():
            shards = {owner[id(case)] for case in cases}
            if len(shards) > 1 and _ids_may_swap(cases):
                owner.update(dict.fromkeys(map(id, cases), min(shards)))
        return owner

    def _skipped_files_have_tests(self, session: Any) -> bool:
        """Tells a shard that happens to be empty from a command that selects nothing."""
        self._looking_at_all = True
        items: list[Any] = []
        for collector in self._skipped:
            items.extend(session.genitems(collector))
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        return bool(items)


def _modules_of_named_tests(arguments: list[str]) -> set[str]:
    """`test_a`, for both `t/test_a.py::test_b` and `package.test_a::test_b`."""
    modules = set()
    for argument in arguments:
        file, separator, _ = argument.partition("::")
        if separator:
            modules.add(Path(file).stem.rpartition(".")[2])
            modules.add(file.rpartition(".")[2])
    return modules


def _ids_may_swap(cases: list[Any]) -> bool:
    """Whether another process may give one case's id to another. Such cases must stay on one shard."""
    return has_positional_ids(case.name for case in cases) or _labels_a_set(cases[0])


def _labels_a_set(item: Any) -> bool:
    """A list of ids goes to the values by position, and a set's order differs from process to process."""
    for mark in item.iter_markers("parametrize"):
        has_list_of_ids = isinstance(mark.kwargs.get("ids"), (list, tuple))
        arguments = (*mark.args, *mark.kwargs.values())
        if has_list_of_ids and any(isinstance(argument, (set, frozenset)) for argument in arguments):
            return True
    return False


class _Recorder:
    """Writes the manifest of what this shard ran. It does so at the start too, so that a crash leaves one."""

    def __init__(self, config: Any, selector: _Selector, plan: dict[str, Any], identity: str, command: str) -> None:
        self.config = config
        self.selector = selector
        self.results: dict[str, tuple[str, float]] = {}  # by pytest's id: outcome and seconds
        self.is_real_run = not any(getattr(config.option, name, None) for name in ("collectonly", "setuponly", "help"))
        retry_digits = re.sub(r"[^0-9]", "", os.environ.get("BUILDKITE_RETRY_COUNT", ""))
        self.manifest: dict[str, Any] = {
            "shardplan_manifest": FORMAT,
            "run": uuid.uuid4().hex,
            "step": os.environ.get("BUILDKITE_STEP_KEY") or plan["step"],
            "build": os.environ.get("BUILDKITE_BUILD_NUMBER", ""),
            "job": os.environ.get("BUILDKITE_JOB_ID", ""),
            "retry": int(retry_digits or 0),
            "queue": os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE", ""),
            "shard": selector.index,
            "count": plan["count"],
            "plan": identity,
            "command": command,
            "commands": [_without_units(entry) for entry in plan["commands"]],
            "began": round(time.time(), 3),
            "versions": _versions() if self.is_real_run else {},
        }

    def pytest_sessionstart(self) -> None:
        self._save()

    def pytest_collection_finish(self) -> None:
        self._save()

    @_hook(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist only the workers collect. One that crashed sends nothing."""
        output = getattr(node, "workeroutput", {})
        if found := json.loads(output.get("shardplan", "{}")):
            self.selector.found = found

    def pytest_runtest_logstart(self) -> None:
        if "startup_s" not in self.manifest:
            self.manifest["startup_s"] = _process_age()

    def pytest_runtest_logreport(self, report: Any) -> None:
        outcome, seconds = self.results.get(report.nodeid, ("passed", 0.0))
        # A subtest's time is part of its test's, and skipping it does not skip the test.
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            seconds = round(seconds + max(report.duration, 0), 6)
        if report.failed or (report.skipped and outcome == "passed" and not is_subtest):
            outcome = report.outcome
        self.results[report.nodeid] = (outcome, seconds)

    @_hook(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == _NO_TESTS_COLLECTED and self.selector.found.get("others_have_tests"):
            session.exitstatus = 0
        self.manifest.update(exit_status=int(session.exitstatus), seconds=_process_age())
        self._save()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        files = len(self.selector.found.get("left_files", ()))
        tests = sum(self.selector.found.get("left_tests", {}).values())
        shard = f"shard {self.manifest['shard']} of {self.manifest['count']}"
        terminalreporter.write_line(f"shardplan: {shard} left {files} files and {tests} tests to others")

    def pytest_unconfigure(self) -> None:
        # A file may never leave its container, but the log does.
        if self.is_real_run and self.manifest["job"] and "exit_status" in self.manifest:
            text = packed(self.manifest)
            for at in range(0, len(text), _LOG_LINE_LENGTH):
                print(f"shardplan-manifest {at} {len(text)} {text[at : at + _LOG_LINE_LENGTH]}", flush=True)

    def _save(self) -> None:
        if not self.is_real_run:
            return
        self._update_manifest()
        folder = self.config.invocation_params.dir / (os.environ.get("SHARDPLAN_MANIFEST_DIR") or MANIFEST_FOLDER)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f".{self.manifest['run']}.tmp"
            draft.write_text(json.dumps(self.manifest) + "\n", encoding="utf-8")
            draft.replace(folder / self._file_name())
        except OSError as error:
            print(f"shardplan: no manifest in {folder} ({error.strerror}); set SHARDPLAN_MANIFEST_DIR", file=sys.stderr)

    def _update_manifest(self) -> None:
        found = self.selector.found
        # A test that ran without being selected keeps pytest's id as its name.
        names = {test: test for test in self.results}
        names.update(found.get("selected", {}))
        self.manifest["collected"] = bool(found)
        self.manifest["tests"] = {name: self.results.get(test, ("not run", 0)) for test, name in names.items()}
        for key in ("own_files", "left_files", "left_tests"):
            if key in found:
                self.manifest[key] = found[key]

    def _file_name(self) -> str:
        values = [str(self.manifest[key]) for key in ("step", "shard", "command", "job", "retry")]
        name = "-".join(value[:60] for value in values if value)
        return re.sub(r"[^A-Za-z0-9_-]", "_", name) + ".json"


def _without_units(command: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in command.items() if key != "units"}


def _versions() -> dict[str, str]:
    """They are read from the packages' metadata, since importing torch here would disturb the tests."""
    from importlib import metadata

    versions = {}
    for name in ("torch", "vllm"):
        if installed := list(metadata.distributions(name=name)):
            versions[name] = installed[0].version
    return versions


def _process_age() -> float:
    """Seconds since the process started, where Linux tells. Elsewhere, seconds since this file was imported."""
    since_import = time.monotonic() - _LOADED_AT
    try:
        age = _process_age_on_linux()
    except (OSError, ValueError, IndexError, AttributeError):
        age = since_import
    is_plausible = 0 <= age - since_import <= _LONGEST_START_S
    return round(age if is_plausible else since_import, 3)


def _process_age_on_linux() -> float:
    # The program's name may hold blanks and parentheses. The start time is the twentieth field after it.
    _, _, after_name = Path("/proc/self/stat").read_text().rpartition(")")
    start_ticks = int(after_name.split()[19])
    uptime = float(Path("/proc/uptime").read_text().split()[0])
    return uptime - start_ticks / os.sysconf("SC_CLK_TCK")
