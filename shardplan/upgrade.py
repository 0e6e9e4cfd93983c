"""Turns what earlier releases wrote into today's form, as it is read: manifests, their log lines, and cut steps."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardplan.files import unpacked
from shardplan.model import WHOLE_COLLECTION, file_of, without_case
from shardplan.runtime.job import digest_of
from shardplan.runtime.ownership import digested, digested_case
from shardplan.runtime.plans import MAX_PLAN_BYTES, PlanError, identity_of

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
    if identity_of(plan) != flag["identity"]:
        raise PlanError(f"{name} is not the one that the step was written with")
    return plan, flag["command"]


def packed_manifests(lines: Iterable[str], limit: int) -> Iterator[str]:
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
                yield unpacked("".join(pieces), limit).decode()


def upgraded_manifest(old: dict[str, Any]) -> dict[str, Any]:
    """One of format 1 to 3 as one of format 4. Raises KeyError, TypeError or AttributeError if it is damaged."""
    version = old.get("shardplan_manifest", 1)
    arguments = old.get("args", [])
    new = old | {
        "shared": version == 3,
        "quiet": any(map(_QUIET.fullmatch, arguments)),
        "shows_output": any(map(_SHOWS_OUTPUT.fullmatch, arguments)),
        "left_file_count": len(old.get("left_files", ())),
    }
    if version == 1:
        new["collect"] = "own"
        new["collection_size"] = len(old.get("tests", ())) + sum(old.get("left_tests", {}).values())
    elif old.get("collected"):
        new["collection_size"] = sum(old["collection"].values())
        new["collection_digest"] = digest_of(old["collection"])
    if old.get("names"):
        return new
    return new | {"left_tests": _left_by_scope(old)} | _with_digests(old)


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
    for field in ("tests", "held", "passed_before"):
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
