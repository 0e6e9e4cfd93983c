"""Reads a check of the shard variables, ours or a hand-written one."""

import re
from dataclasses import replace

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX, Validator
from shardplan.pipeline.forms.guards.syntax import (
    CASE_ON_THE_INDEX,
    COUNT_REFERENCE,
    INDEX_REFERENCE,
    NUMBER,
    ONLY_DECIDE,
    case_arms,
    numbers_in,
    stops_the_job,
)
from shardplan.pipeline.forms.guards.writing import VALIDATOR_MESSAGE

_HIDES_THE_VARIABLES = re.compile(rf'eval "unset {INDEX} {COUNT}; readonly {INDEX}={INDEX_REFERENCE} {COUNT}=\d+"')
_CASE_ON_BOTH = re.compile(rf"""case\s+"?{INDEX_REFERENCE}"?[/:]"?{COUNT_REFERENCE}"?\s+in\s""")
_ACCEPTED_PATTERN = re.compile(r"(?P<index>\d{1,6}|\[\d-\d\])(?:[/:](?P<count>\d{1,6}))?")
_INDEX_IS_BELOW = re.compile(rf"""{INDEX_REFERENCE}"?\s+-(?P<operator>lt|le)\s+{NUMBER}""")
_COUNT_IS = re.compile(rf"""{COUNT_REFERENCE}"?\s+(?:==?|!=|-eq|-ne)\s+{NUMBER}""")
_SAYS_NOTHING = Validator(None, None)


def read_validator(text: str) -> Validator | None:
    if INDEX not in text:
        return None
    text, hides = _HIDES_THE_VARIABLES.subn("", text)
    if not _only_checks(text):
        return None
    is_a_case = _CASE_ON_BOTH.match(text) or CASE_ON_THE_INDEX.match(text)
    validator = _accepted_by_case(text) if is_a_case else _accepted_by_comparisons(text)
    return replace(validator, is_ours=VALIDATOR_MESSAGE in text, hides_variables=hides > 0)


def _only_checks(text: str) -> bool:
    """Whether it does nothing but decide, and can fail the job."""
    programs = [call.words[0] if call.words else "" for call in shell.calls(text)]
    if not programs or not set(programs) <= ONLY_DECIDE:
        return False
    if stops_the_job(text) or ":?" in text:
        return True
    # Under `-e`, a bare comparison fails the job by itself.
    is_bare = not text.startswith("if") and not {"echo", "true", "printf", "exit"} & set(programs)
    return is_bare and programs[0] in ("test", "[", "[[")


def _accepted_by_case(text: str) -> Validator:
    arms = case_arms(text)
    if not any(arm.patterns == ["*"] and stops_the_job(arm.body) for arm in arms):
        return _SAYS_NOTHING
    indexes: set[int] = set()
    counts = set()
    for arm in arms:
        if stops_the_job(arm.body):
            continue
        for pattern in arm.patterns:
            accepted = _ACCEPTED_PATTERN.fullmatch(pattern)
            if not accepted:
                return _SAYS_NOTHING
            indexes.update(numbers_in(accepted["index"]) or ())
            if accepted["count"]:
                counts.add(int(accepted["count"]))
    return Validator(frozenset(indexes), frozenset(counts) or None)


def _accepted_by_comparisons(text: str) -> Validator:
    indexes = None
    if below := _INDEX_IS_BELOW.search(text):
        limit = int(below["number"])
        indexes = frozenset(range(limit + 1 if below["operator"] == "le" else limit))
    count = _COUNT_IS.search(text)
    return Validator(indexes, frozenset([int(count["number"])]) if count else None)
