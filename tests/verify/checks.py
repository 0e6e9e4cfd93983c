"""Runs `check` in this process on one made-up step, and names each finding's place by what is written there."""

import json
from pathlib import Path

from shardplan import verify
from shardplan.config import Settings
from shardplan.plan import Options
from tests.verify.lines import validator

INDEX = "$$BUILDKITE_PARALLEL_JOB"
COUNT = "$$BUILDKITE_PARALLEL_JOB_COUNT"
OURS = validator(2, "$$")
BY_HAND = f'case "{INDEX}/{COUNT}" in 0/2|1/2) ;; *) exit 1;; esac'
NOTE = "a note"


def on(shard, command):
    return f'if [ "{INDEX}" = "{shard}" ]; then {command}; fi'


def on_both(command):
    return f'if [ "{INDEX}" = "0" ] || [ "{INDEX}" = "1" ]; then {command}; fi'


A = on(0, "pytest a.py")
B = on(1, "pytest b.py")


def lines_of(commands, parallelism=2, key="tests", **fields):
    """Each field and each command has a line of its own."""
    if parallelism != 1:
        fields["parallelism"] = parallelism
    lines = [f"  - key: {key}"]
    lines += [f"    {name}: {json.dumps(value)}" for name, value in fields.items()]
    return [*lines, "    commands:", *(f"      - {json.dumps(command)}" for command in commands)]


def checked_in(lines, settings=None, dollar="$$", names=("pipeline.yml",)):
    """Each of the files holds these lines."""
    paths = list(map(Path, names))
    for path in paths:
        path.write_text("\n".join(["steps:", *lines]))
    return verify.check(paths, Settings.model_validate(settings or {}), dollar, Options(), load_history=None)


def verdict(lines, settings=None, **options):
    """Each finding's code and place, and then each note's place. A place is a command, or the name of a field."""
    checked = checked_in(lines, settings, **options)
    findings = checked.findings
    for found in [*findings, *checked.notes]:
        assert found.file == "pipeline.yml" and "tests" in found.message.partition(": ")[0]
        assert "None" not in found.message
    assert all(finding.fix for finding in findings)
    places = [(finding.code, _place(lines, finding.line)) for finding in findings]
    return places + [(NOTE, _place(lines, note.line)) for note in checked.notes]


def check(*commands, settings=None, **fields):
    """The step has two shards, unless `parallelism` is given."""
    return verdict(lines_of(commands, **fields), settings)


def _place(lines, number):
    text = lines[number - 2].lstrip(" -")
    return json.loads(text) if text.startswith('"') else text.partition(":")[0]
