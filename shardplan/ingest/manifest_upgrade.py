"""Turns a manifest of format 1, 2 or 3 into one of today's, as it is read."""

import re
from collections import Counter
from typing import Any

from shardplan.runners.ids import file_of, without_case
from shardplan.runtime.job import digest_of
from shardplan.runtime.ownership import digested, digested_case

_QUIET = re.compile(r"-[sxlv]*q\w*|--quiet")
_SHOWS_OUTPUT = re.compile(r"-[qxlv]*s\w*|--capture(=no|=tee-sys)?|-[qxlv]*r\w*[AP]\w*")
_FIXTURES_PARAMETER = re.compile(r"^\w+\[.*\](?= \()")


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """Raises KeyError, TypeError, ValueError or AttributeError for one that is damaged."""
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
