"""What `check` found before a build, and what `audit` found after one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from shardplan.quantities import plural, show_time
from shardplan.report.document import (
    Block,
    Bullets,
    Form,
    Line,
    Report,
    Row,
    Section,
    Span,
    Table,
    Text,
    code,
    strong,
)
from shardplan.verify import Checked, RanUnit, ShardResult, StepAudit

# These keep one step from filling the screen or the annotation. JSON has everything.
_FINDINGS_SHOWN = 200
_SHARDS_SHOWN = 100
_UNITS_NAMED = 8
# With more steps or findings than these, a step opens on a click.
_MOST_OPEN_STEPS = 3
_MOST_OPEN_FINDINGS = 20


@dataclass
class CheckReport(Report):
    checked: Checked

    def document(self, form: Form) -> list[Block]:
        checked = self.checked
        items: list[Text] = []
        for finding in checked.findings:
            place = code(f"{finding.file}:{finding.line}")
            items.append([place, ": ", Span(finding.code, "bad"), f" {finding.message}. ", finding.fix])
        for note in checked.notes:
            place = code(f"{note.file}:{note.line}")
            items.append([place, ": ", strong("note"), f" {note.message}."])

        findings = plural(len(checked.findings), "finding") if checked.findings else "No findings"
        verdict = f"{findings} in {plural(checked.sharded_steps, 'sharded step')}"
        if checked.notes:
            verdict += f", with {plural(len(checked.notes), 'note')} on what is not proved"
        if form == "text":
            return [Bullets(items), Line(f"{verdict}.")]  # As a linter prints them.
        return [Section(verdict, [Bullets(items)])]

    def as_json(self) -> dict[str, Any]:
        return {
            "findings": [asdict(finding) for finding in self.checked.findings],
            "notes": [asdict(note) for note in self.checked.notes],
        }


@dataclass
class AuditReport(Report):
    audits: Sequence[StepAudit]

    def document(self, form: Form) -> list[Block]:
        audits = list(self.audits)
        if form != "text":
            audits.sort(key=lambda audit: not audit.findings)
        may_be_open = len(audits) <= _MOST_OPEN_STEPS
        sections: list[Block] = [_step(audit, may_be_open=may_be_open) for audit in audits]
        if form == "text" or not audits:
            return sections
        return [Section(f"Audit: {_verdict(audits)}", sections)]

    def as_json(self) -> dict[str, Any]:
        findings = []
        for audit in self.audits:
            findings += [{"step": audit.key, **_combination_of(audit), **asdict(finding)} for finding in audit.findings]
        return {"ok": not findings, "findings": findings, "steps": [_step_as_json(audit) for audit in self.audits]}


def _combination_of(audit: StepAudit) -> dict[str, str]:
    return {"combination": audit.combination} if audit.combination else {}


def _verdict(audits: Sequence[StepAudit]) -> str:
    if failed := sum(bool(audit.findings) for audit in audits):
        return f"FAILED in {failed} of {plural(len(audits), 'step')}"
    proved: set[str] = set()
    for audit in audits:
        proved.update(audit.proved)
    nouns = [noun for noun in ("test", "name", "command") if f"{noun}s" in proved]
    if not nouns:
        return "nothing ran"
    return f"every audited {' and '.join(nouns)} ran exactly once"


def _step(audit: StepAudit, *, may_be_open: bool) -> Section:
    name = audit.key or "(unnamed step)"
    if audit.combination:
        name += f" ({audit.combination})"
    if audit.build:
        name += f", build {audit.build}"
    findings: list[Text] = []
    for finding in audit.findings:
        findings.append([strong(f"{finding.code}:"), f" {finding.message}"])
    blocks: list[Block] = [
        Table([_shard_row(shard) for shard in audit.shards], text=["state"], most=_SHARDS_SHOWN),
        Bullets(_who_ran_what(audit)),
        Bullets(findings, _FINDINGS_SHOWN),
        *map(Line, audit.notes),
    ]
    is_open = may_be_open and len(audit.findings) <= _MOST_OPEN_FINDINGS
    return Section([Span(f"{name}: "), _summary(audit)], blocks, "open" if is_open else "closed")


def _summary(audit: StepAudit) -> Span:
    if audit.findings:
        codes = Counter(finding.code for finding in audit.findings)
        counted = ", ".join(f"{count:,} {name}" for name, count in codes.items())
        return Span(f"FAILED: {counted}", "bad")
    if audit.never_ran:
        return Span(f"ok: nothing ran, since {audit.never_ran}", "good")
    counts = {"test": audit.tests, "name": audit.names, "command": audit.commands}
    counted = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    ran = f"{counted} ran exactly once" if counted else "no test was selected"
    ran += f", on {plural(len(audit.shards), 'shard')}"
    if failed := sum(shard.state in ("failed", "timed_out", "canceled") for shard in audit.shards):
        return Span(f"{ran}, of which {failed:,} did not pass", "bad")
    return Span(f"ok: {ran}", "good")


def _shard_row(shard: ShardResult) -> Row:
    off_by = "n/a"
    if shard.state == "passed" and shard.test_s is not None and shard.forecast_s:
        off_by = f"{shard.test_s / shard.forecast_s - 1:+.0%}"
    cells = {
        "shard": f"{shard.index}, {plural(shard.gpus, 'GPU')}" if shard.gpus else str(shard.index),
        "tests": "n/a" if shard.tests is None else f"{shard.tests:,}",
        "forecast": show_time(shard.forecast_s),
        "actual": show_time(shard.test_s),
        "off by": off_by,
        "wall": show_time(shard.wall_s),
        "state": shard.state.replace("_", " "),
    }
    return Row(cells)


def _who_ran_what(audit: StepAudit) -> list[str]:
    """Only where shards share work is that news."""
    if not audit.is_shared:
        return []
    sentences = [_what_it_ran(shard) for shard in audit.shards[:_SHARDS_SHOWN] if shard.attempts]
    times = [shard.test_s for shard in audit.shards]
    if audit.forecast_s and None not in times:
        took = show_time(sum(filter(None, times)))
        sentences.append(f"The shards' tests took {took} in all, and the forecast was {show_time(audit.forecast_s)}.")
    return sentences


def _what_it_ran(shard: ShardResult) -> str:
    subject = f"Shard {shard.index}"
    if shard.attempts > 1:
        subject += f", in {shard.attempts} attempts,"
    # A retry may have run a unit again.
    once_each = {(unit.command, unit.unit): unit for unit in shard.units}
    units = list(once_each.values())
    if not units and shard.attempts == 1:
        return f"{subject} ran nothing."
    if not units:
        return f"{subject} left no sign of any unit that it ran."

    def is_own(unit: RanUnit) -> bool:
        return unit.owner in (shard.index, None)

    count = plural(len(units), "unit")
    if taken := sum(not is_own(unit) for unit in units):
        count += f", {taken:,} of them from other shards"
    # In a long list, what a shard took from others is the news.
    named = units
    if len(units) > _UNITS_NAMED:
        named = sorted(units, key=is_own)[:_UNITS_NAMED]
    names = []
    for unit in named:
        origin = "" if is_own(unit) else f" (from shard {unit.owner})"
        names.append(f"`{unit.unit}`{origin}")
    if len(units) > len(named):
        names.append(f"and {len(units) - len(named):,} more")
    return f"{subject} ran {count}: {', '.join(names)}."


def _step_as_json(audit: StepAudit) -> dict[str, Any]:
    shards = [asdict(shard) for shard in audit.shards]
    step: dict[str, Any] = {
        "key": audit.key,
        **_combination_of(audit),
        "build": audit.build or None,
        "tests": audit.tests,
        "names": audit.names,
        "commands": audit.commands,
        "proved": audit.proved,
        "collections_proved": audit.collections_proved,
        "never_ran": audit.never_ran or None,
        "notes": audit.notes,
        "shards": shards,
    }
    if audit.is_shared:
        return step | {"shared": True, "ran_again": audit.ran_again, "forecast_s": audit.forecast_s}
    for shard in shards:
        del shard["attempts"], shard["units"]
    return step
