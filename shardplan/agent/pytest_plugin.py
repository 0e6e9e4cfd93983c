"""Runs one shard's part of a pytest command, by a frozen plan, and records what it did.

It is inert without `--shardplan`. It is one file, so that a copy named `shardplan_pytest.py` needs nothing else.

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
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

FORMAT = 1
MAX_PLAN_BYTES = 64 << 20
MANIFEST_FOLDER = "shardplan-manifests"
WRONG_SHARD_EXIT = 78
_LOG_LINE_LENGTH = 4000
_LOADED_AT = time.monotonic()


def _hook(**options: bool) -> Any:
    """As pytest.hookimpl. The planner shares this file's rules, and has no pytest to import."""
    return lambda function: setattr(function, "pytest_impl", options) or function  # type: ignore[func-returns-value]


class PlanError(Exception):
    pass


def identity_of(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]


def packed(data: dict[str, Any]) -> str:
    return base64.urlsafe_b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 9)).decode()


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
    is_inline = source.startswith("inline.")
    name = "the inline plan" if is_inline else f"the plan {source}"
    try:
        if is_inline:
            plan = json.loads(unpacked(source[len("inline.") :]))
        else:
            path = next((folder / source for folder in folders if (folder / source).is_file()), None)
            if path is None:
                raise PlanError(f"{name} is missing")
            with path.open("rb") as file:
                plan = json.loads(file.read(MAX_PLAN_BYTES))
        if plan["format"] > FORMAT:
            raise PlanError(f"{name} has format {plan['format']}, from a newer shardplan")
        if not is_inline and identity_of(plan) != identity:
            raise PlanError(f"{name} is not the one that the step was written with")
        if command not in [entry["id"] for entry in plan["commands"]]:
            raise PlanError(f"{name} does not hold this command")
    except (OSError, ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise PlanError(f"{name} cannot be read ({error})") from error
    return dict(plan)


def function_of(inside: str) -> str:
    return inside.partition("[")[0]


def has_positional_ids(cases: Iterable[str]) -> bool:
    """Ids such as `arg0` and `arg1` name a place in a list, which another process may fill in another order."""
    words = {word for case in cases for word in re.split(r"[-\[\]]", case.partition("[")[2])}
    return any(
        word.endswith("0") and word[:-1] + "1" in words and re.search(r"\D0$", word)
        for word in words
        if "." not in word
    )


class Owners:
    """Which shard runs what, for one command."""

    def __init__(self, shards: Sequence[int], units: dict[str, int]) -> None:
        self._shards = sorted(shards)
        self._files: dict[str, dict[str, int]] = defaultdict(dict)
        for unit, shard in sorted(units.items()):
            file, _, inside = unit.partition("::")
            self._files[re.sub(r"^(\.\./|/)+", "", file)][inside] = shard

    def parts_of(self, path: str) -> dict[str, int]:
        """The file's parts and their shards; the part "" is all of it. Any working directory gives the same answer."""
        names = path.split("/")
        known = next(filter(None, (self._files.get("/".join(names[at:])) for at in range(len(names)))), None)
        return known or {"": _by_hash(names[-1], self._shards)}

    def of_test(self, path: str, inside: str) -> int:
        return self.within(self.parts_of(path), inside)

    @staticmethod
    def within(parts: dict[str, int], inside: str) -> int:
        if inside in parts:
            return parts[inside]
        scope = function_of(inside)
        while scope not in parts and scope:
            scope = scope.rpartition("::")[0]
        return parts[scope] if scope in parts else _by_hash(function_of(inside), sorted(set(parts.values())))


def _by_hash(name: str, shards: Sequence[int]) -> int:
    return shards[int(hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8], 16) % len(shards)]


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("shardplan").addoption("--shardplan", metavar="PLAN", help="run this shard's part of a frozen plan")


def pytest_configure(config: Any) -> None:
    reference = config.getoption("shardplan")
    if reference is None:
        return
    import pytest

    if getattr(config.option, "splits", None) or (getattr(config.option, "num_shards", None) or 1) > 1:
        raise pytest.UsageError("shardplan: another plugin shards this run too; remove --splits or --num-shards")
    start = config.invocation_params.dir
    folders = [start, *start.parents, config.rootpath, Path(os.environ.get("BUILDKITE_BUILD_CHECKOUT_PATH", "."))]
    try:
        plan = load_plan(reference, folders)
    except PlanError as error:
        raise pytest.UsageError(f"shardplan: {error}. Run `shardplan balance --write`, and commit the plan.") from None
    _, identity, command = split_reference(reference)
    entry = next(entry for entry in plan["commands"] if entry["id"] == command)
    index, count = (os.environ.get(f"BUILDKITE_PARALLEL_JOB{suffix}", "") for suffix in ("", "_COUNT"))
    if count != str(plan["count"]) or index not in map(str, entry["shards"]):
        planned = f"shards {entry['shards']} of {plan['count']}"
        pytest.exit(f"shardplan planned this command for {planned}, but this job is {index}/{count}", WRONG_SHARD_EXIT)
    selector = _Selector(config, Owners(entry["shards"], entry.get("units", {})), int(index))
    config.pluginmanager.register(selector, "shardplan-selector")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Recorder(config, selector, plan, identity, command), "shardplan-recorder")


class _Selector:
    def __init__(self, config: Any, owners: Owners, index: int) -> None:
        self.config, self.owners, self.index = config, owners, index
        self.found: dict[str, Any] = {}  # what collection showed; xdist's workers send it to the controller
        self._own_files: set[str] = set()
        self._skipped: list[Any] = []
        self._looking_at_all = False
        self._names: dict[Path, str] = {}
        # pytest must find a test that the command names, so such a file is imported on each shard.
        self._named = {Path(arg.partition("::")[0]).stem.rpartition(".")[2] for arg in config.args if "::" in arg}
        self._named |= {arg.partition("::")[0].rpartition(".")[2] for arg in config.args if "::" in arg}

    def name_of(self, path: Path) -> str:
        if path not in self._names:
            roots = [Path(root) for root in sys.path if root] if self.config.getoption("pyargs") else []
            above = [root for root in roots if root in path.parents and not (root / "__init__.py").exists()]
            root = max(above, key=lambda root: len(root.parts), default=self.config.invocation_params.dir)
            self._names[path] = Path(os.path.relpath(path, root)).as_posix()
        return self._names[path]

    @_hook(tryfirst=True)  # type: ignore[untyped-decorator]
    def pytest_make_collect_report(self, collector: Any) -> Any:
        import pytest

        if self._looking_at_all or not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        if self.index in self.owners.parts_of(collector.path.as_posix()).values():
            self._own_files.add(self.name_of(collector.path))
        elif collector.path.stem not in self._named:
            self._skipped.append(collector)
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @_hook(hookwrapper=True)  # type: ignore[untyped-decorator]
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Generator[None, Any, None]:
        if self._looking_at_all:
            yield
            return
        # Decided before -k, -m and other plugins drop or rename any.
        owner = self._owners_of(items)
        yield
        if added := [item for item in items if id(item) not in owner]:
            owner.update(self._owners_of(added))
        others = [item for item in items if owner[id(item)] != self.index]
        items[:] = [item for item in items if owner[id(item)] == self.index]
        if others:
            self.config.hook.pytest_deselected(items=others)
        selected = {item.nodeid: self._id_of(item) for item in items}
        shared = {function_of(name.partition("::")[2]) for name in selected.values()}
        self.found = {
            "selected": selected,
            "own_files": sorted(self._own_files),
            "left_files": sorted({self.name_of(collector.path) for collector in self._skipped}),
            "left_tests": dict(Counter(self._left_name(item, shared) for item in others)),
            "others_have_tests": bool(items or others) or self._skipped_files_have_tests(session),
        }
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["shardplan"] = json.dumps(self.found)

    def _id_of(self, item: Any) -> str:
        return f"{self.name_of(item.path)}::{item.nodeid.partition('::')[2]}"

    def _left_name(self, item: Any, shared: set[str]) -> str:
        """A whole function is named as one, since its cases' ids may differ from run to run."""
        file, _, inside = self._id_of(item).partition("::")
        return f"{file}::{inside if function_of(inside) in shared else function_of(inside)}"

    def _owners_of(self, items: list[Any]) -> dict[int, int]:
        owner: dict[int, int] = {}
        parts: dict[Path, dict[str, int]] = {}
        functions: dict[tuple[Path, str], list[Any]] = defaultdict(list)
        for item in items:
            if item.path not in parts:
                parts[item.path] = self.owners.parts_of(item.path.as_posix())
            inside = item.nodeid.partition("::")[2]
            owner[id(item)] = Owners.within(parts[item.path], inside)
            if len(parts[item.path]) > 1:
                functions[item.path, function_of(inside)].append(item)
        for cases in functions.values():
            shards = {owner[id(case)] for case in cases}
            if len(shards) > 1 and (has_positional_ids(case.name for case in cases) or _labels_a_set(cases[0])):
                owner.update(dict.fromkeys(map(id, cases), min(shards)))
        return owner

    def _skipped_files_have_tests(self, session: Any) -> bool:
        self._looking_at_all = True
        items = [item for collector in self._skipped for item in session.genitems(collector)]
        self.config.hook.pytest_collection_modifyitems(session=session, config=self.config, items=items)
        return bool(items)


def _labels_a_set(item: Any) -> bool:
    """A list of ids is given by position, and a set has none."""
    marks = [mark for mark in item.iter_markers("parametrize") if isinstance(mark.kwargs.get("ids"), (list, tuple))]
    return any(isinstance(value, (set, frozenset)) for mark in marks for value in (*mark.args, *mark.kwargs.values()))


class _Recorder:
    """Writes the manifest at the start too, so that a crash leaves one."""

    def __init__(self, config: Any, selector: _Selector, plan: dict[str, Any], identity: str, command: str) -> None:
        self.config, self.selector = config, selector
        self.results: dict[str, list[Any]] = {}  # by pytest's id: outcome and seconds
        self.is_real_run = not any(getattr(config.option, name, None) for name in ("collectonly", "setuponly", "help"))
        given = os.environ.get
        self.manifest: dict[str, Any] = {
            "shardplan_manifest": FORMAT,
            "run": uuid.uuid4().hex,
            "step": given("BUILDKITE_STEP_KEY") or plan["step"],
            "build": given("BUILDKITE_BUILD_NUMBER", ""),
            "job": given("BUILDKITE_JOB_ID", ""),
            "retry": int(re.sub(r"[^0-9]", "", given("BUILDKITE_RETRY_COUNT", "")) or 0),
            "queue": given("BUILDKITE_AGENT_META_DATA_QUEUE", ""),
            "shard": selector.index,
            "count": plan["count"],
            "plan": identity,
            "command": command,
            "commands": [{key: value for key, value in entry.items() if key != "units"} for entry in plan["commands"]],
            "began": round(time.time(), 3),
            "versions": _versions() if self.is_real_run else {},
        }

    def pytest_sessionstart(self) -> None:
        self._save()

    def pytest_collection_finish(self) -> None:
        self._save()

    @_hook(optionalhook=True)  # type: ignore[untyped-decorator]
    def pytest_testnodedown(self, node: Any) -> None:
        self.selector.found = (
            json.loads(getattr(node, "workeroutput", {}).get("shardplan", "{}")) or self.selector.found
        )

    def pytest_runtest_logstart(self) -> None:
        if "startup_s" not in self.manifest:
            self.manifest["startup_s"] = _process_age()

    def pytest_runtest_logreport(self, report: Any) -> None:
        result = self.results.setdefault(report.nodeid, ["passed", 0.0])
        is_subtest = hasattr(report, "context")  # its time is part of its test's
        result[1] = round(result[1] + (0 if is_subtest else max(report.duration, 0)), 6)
        if report.failed or (report.skipped and result[0] == "passed" and not is_subtest):
            result[0] = report.outcome

    @_hook(trylast=True)  # type: ignore[untyped-decorator]
    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == 5 and self.selector.found.get("others_have_tests"):
            session.exitstatus = 0
        self.manifest.update(exit_status=int(session.exitstatus), seconds=_process_age())
        self._save()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        found, manifest = self.selector.found, self.manifest
        left = f"{len(found.get('left_files', ()))} files and {sum(found.get('left_tests', {}).values())} tests"
        terminalreporter.write_line(
            f"shardplan: shard {manifest['shard']} of {manifest['count']} left {left} to others"
        )

    def pytest_unconfigure(self) -> None:
        # A file may never leave its container, but the log does.
        if self.is_real_run and self.manifest["job"] and "exit_status" in self.manifest:
            text = packed(self.manifest)
            for at in range(0, len(text), _LOG_LINE_LENGTH):
                print(f"shardplan-manifest {at} {len(text)} {text[at : at + _LOG_LINE_LENGTH]}", flush=True)

    def _save(self) -> None:
        if not self.is_real_run:
            return
        found, manifest = self.selector.found, self.manifest
        names = {**{test: test for test in self.results}, **found.get("selected", {})}
        manifest["collected"] = bool(found)
        manifest["tests"] = {name: self.results.get(test, ["not run", 0]) for test, name in names.items()}
        manifest.update({key: found[key] for key in ("own_files", "left_files", "left_tests") if key in found})
        folder = self.config.invocation_params.dir / (os.environ.get("SHARDPLAN_MANIFEST_DIR") or MANIFEST_FOLDER)
        words = [str(manifest[key])[:60] for key in ("step", "shard", "command", "job", "retry") if manifest[key] != ""]
        path = folder / (re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(words)) + ".json")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f".{manifest['run']}.tmp"
            draft.write_text(json.dumps(manifest) + "\n", encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            print(f"shardplan: no manifest in {folder} ({error.strerror}); set SHARDPLAN_MANIFEST_DIR", file=sys.stderr)


def _versions() -> dict[str, str]:
    from importlib import metadata

    return {name: found.version for name in ("torch", "vllm") for found in list(metadata.distributions(name=name))[:1]}


def _process_age() -> float:
    """With the interpreter's start and pytest's imports, where Linux tells."""
    since_import = time.monotonic() - _LOADED_AT
    try:
        started = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
        age = float(Path("/proc/uptime").read_text().split()[0]) - started
    except (OSError, ValueError, IndexError, AttributeError):
        age = since_import
    return round(age if 0 <= age - since_import <= 60 else since_import, 3)
