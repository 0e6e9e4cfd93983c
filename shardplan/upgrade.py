"""Turns what earlier releases wrote into today's form, as it is read: manifests, their log lines, and cut steps."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardplan.files import MIB, unpacked
from shardplan.model import WHOLE_COLLECTION, file_of, without_case
from shardplan.runtime.ownership import digested, digested_case
from shardplan.runtime.plans import MAX_PLAN_BYTES, RUNTIME_FORMAT, PlanError, digest_of

_MAX_MANIFEST_BYTES = 256 * MIB
_MOST_CASES = 1_000_000  # Bounds what a damaged count can cost.
_FORMAT_1 = "its manifests have format 1; `shardplan balance --write` brings the step up to date"
_QUIET = re.compile(r"-[sxlv]*q\w*|--quiet")
_SHOWS_OUTPUT = re.compile(r"-[qxlv]*s\w*|--capture(=no|=tee-sys)?|-[qxlv]*r\w*[AP]\w*")
_FIXTURES_PARAMETER = re.compile(r"^\w+\[.*\](?= \()")
_PACKED_LINE = re.compile(r"shardplan-manifest (?P<offset>\d{1,9}) (?P<total>\d{1,9}) (?P<text>[\w=-]+)")
_FLAGS = re.compile(r" -p shardplan_pytest --shardplan=(\S+)$")
_FLAG_VALUE = re.compile(r"(?P<source>.+)@(?P<identity>\w+):(?P<command>\w+)")


def without_flags(text: str) -> tuple[str, str | None]:
    """A cut command of format 1 as its author wrote it, and the value of its `--shardplan`."""
    if flags := _FLAGS.search(text):
        return text[: flags.start()], flags[1]
    return text, None


def is_a_flag(reference: str | None) -> bool:
    return "@" in (reference or "")


def plan_of_flag(reference: str, folders: Iterable[Path]) -> tuple[Any, str]:
    """The plan's data, and the command's id. Raises PlanError."""
    flag = _FLAG_VALUE.fullmatch(reference)
    if not flag:
        raise PlanError(f"{reference[:80]!r} does not name a plan")
    source = flag["source"]
    is_inline = source.startswith("inline.")
    name = "the inline plan" if is_inline else f"the plan {source}"
    try:
        if is_inline:
            return json.loads(unpacked(source.removeprefix("inline."), MAX_PLAN_BYTES)), flag["command"]
        path = next((folder / source for folder in folders if (folder / source).is_file()), None)
        if path is None:
            raise PlanError(f"{name} is missing")
        with path.open("rb") as file:
            plan = json.loads(file.read(MAX_PLAN_BYTES))
    except (OSError, ValueError, RecursionError, zlib.error) as error:
        raise PlanError(f"{name} cannot be read ({error})") from error
    if digest_of(plan) != flag["identity"]:
        raise PlanError(f"{name} is not the one that the step was written with")
    return plan, flag["command"]


def packed_manifests(lines: Iterable[str]) -> Iterator[str]:
    """Up to format 3, a log has pieces of compressed JSON. A manifest with a piece missing or damaged is left out."""
    pieces: list[str] = []
    length = 0
    for piece in filter(None, map(_PACKED_LINE.match, lines)):
        if piece["offset"] == "0":
            pieces = []
            length = 0
        if int(piece["offset"]) != length:
            continue
        pieces.append(piece["text"])
        length += len(piece["text"])
        if length == int(piece["total"]):
            with suppress(ValueError, zlib.error):
                yield unpacked("".join(pieces), _MAX_MANIFEST_BYTES).decode()


def upgraded_manifest(manifest: Any) -> Any:
    """One of any format, with today's fields. Raises ValueError if it is damaged."""
    try:
        version = manifest.get("shardplan_manifest", 1)
        return _as_format_4(manifest, version) if version < RUNTIME_FORMAT else manifest
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a field is missing or malformed: {error}") from error


def _as_format_4(old: dict[str, Any], version: int) -> dict[str, Any]:
    arguments = old.get("args", [])
    new: dict[str, Any] = old | {
        "shared": version == 3,
        "quiet": any(map(_QUIET.fullmatch, arguments)),
        "shows_output": any(map(_SHOWS_OUTPUT.fullmatch, arguments)),
        "left_file_count": len(old.get("left_files", ())),
    }
    if version == 1:
        new["outdated"] = _FORMAT_1
        new["collect"] = "own"
        if old.get("exit_status") == 5:
            new["exit_status"] = 1  # Its command was this one session, so to select nothing was to fail.
        left = sum(old.get("left_tests", {}).values())
        new["collection_size"] = len(old.get("tests", ())) + left
    elif old.get("collected"):
        new["collection_size"] = sum(old["collection"].values())
        new["collection_digest"] = digest_of(old["collection"])
    if old.get("names"):
        return new
    new |= {"left_tests": _left_by_scope(old)} | _with_digests(old)
    new["tests"] |= _passed_before(old)
    return new


def _passed_before(old: dict[str, Any]) -> dict[str, Any]:
    """A retry of format 3 skipped the cases that had passed, and only counted them. They get ids, and no times."""
    counts = old.get("passed_before", {})
    if sum(map(abs, counts.values())) > _MOST_CASES:
        raise ValueError("`passed_before` counts too many cases")
    tests = {}
    for function, cases in counts.items():
        for case in range(cases):
            name = f"{without_case(function)}[case {case} of shard {old['shard']}]"
            tests[digested(name)] = ("passed", None)
    return tests


def _left_by_scope(old: dict[str, Any]) -> dict[str, int]:
    own_files = {*old.get("own_files", ()), *map(file_of, old.get("tests", ()))}
    left: Counter[str] = Counter()
    for name, cases in old.get("left_tests", {}).items():
        left[without_case(digested(name))] += cases
        if file_of(name) in own_files:
            left[file_of(name)] += cases
    return left


def _with_digests(old: dict[str, Any]) -> dict[str, Any]:
    """Their parameters may hold a secret, which must not reach the history."""
    new: dict[str, Any] = {}
    for field in ("tests", "held"):
        new[field] = {digested(name): value for name, value in old.get(field, {}).items()}
    if old.get("fixtures"):
        new["fixtures"] = {}
        for name, fixture in old["fixtures"].items():
            paid = {digested(test): seconds for test, seconds in fixture["paid"].items()}
            needed_by = list(map(digested, fixture["needed_by"]))
            safe_name = _FIXTURES_PARAMETER.sub(lambda parameter: digested_case(parameter[0]), name)
            new["fixtures"][safe_name] = fixture | {"paid": paid, "needed_by": needed_by}
    return new


def upgraded_run(run: dict[str, Any]) -> dict[str, Any]:
    """A shared run of the history's format 2 names the tests that it left to others, where today's has `sizes`.

    A name may be a function with many cases, so these sizes are lower bounds.
    """
    if "left" not in run:
        return run
    known = {*run.get("tests", ()), *run.get("skipped", ())}.union(*run["left"].values())
    return run | {"sizes": {**Counter(map(file_of, known)), WHOLE_COLLECTION: len(known)}}
