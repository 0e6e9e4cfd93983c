"""An audit in the terminal, as JSON and as Markdown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from shardplan.quantities import plural, show_time
from shardplan.report import markdown as md
from shardplan.report.console import Terminal
from shardplan.report.who_ran_what import who_ran_what
from shardplan.verify import ShardResult, StepAudit

_SHARD_COLUMNS = ["shard", "tests", "forecast", "actual", "off by", "wall", "state"]
# These keep one step from filling the screen or the annotation. JSON has everything.
_FINDINGS_SHOWN = 200
_SHARDS_SHOWN = 100
_LONGEST_NAME = 200
# With more steps or findings than these, a step's Markdown opens on a click.
_MOST_OPEN_STEPS = 3
_MOST_OPEN_FINDINGS = 20


def audits_as_json(audits: Sequence[StepAudit]) -> dict[str, Any]:
    findings = []
    for audit in audits:
        findings += [{"step": audit.key, **asdict(finding)} for finding in audit.findings]
    return {"ok": not findings, "findings": findings, "steps": [_step_as_json(audit) for audit in audits]}


def show_audits(audits: Sequence[StepAudit]) -> None:
    terminal = Terminal()
    for audit in audits:
        verdict, style = ("FAILED", "bold red") if audit.findings else ("ok", "bold green")
        terminal.line((f"{_name(audit)}: ", "bold"), (f"{verdict}: {_summary(audit)}", style))
        if audit.shards:
            terminal.table(_SHARD_COLUMNS, map(_shard_row, audit.shards), indent=2)
        for sentence in who_ran_what(audit):
            terminal.line(f"  {sentence}")
        for finding in audit.findings[:_FINDINGS_SHOWN]:
            terminal.line((f"  {finding.code}: ", "bold"), finding.message)
        if len(audit.findings) > _FINDINGS_SHOWN:
            terminal.line(f"  and {len(audit.findings) - _FINDINGS_SHOWN:,} more; --json lists them")
        for note in audit.notes:
            terminal.line(f"  {note}")


def audits_as_markdown(audits: Sequence[StepAudit]) -> str:
    blocks = [f"### Audit: {_verdict(audits)}"]
    for audit in sorted(audits, key=lambda audit: not audit.findings):
        blocks.append(_step_as_markdown(audit, may_be_open=len(audits) <= _MOST_OPEN_STEPS))
    return md.document(blocks, "The rest is left out for size; `shardplan audit --json` has it all.")


def _step_as_json(audit: StepAudit) -> dict[str, Any]:
    step: dict[str, Any] = {
        "key": audit.key,
        "build": audit.build or None,
        "tests": audit.tests,
        "names": audit.names,
        "commands": audit.commands,
        "proved": audit.proved,
        "collections_proved": audit.collections_proved,
        "never_ran": audit.never_ran or None,
        "notes": audit.notes,
        "shards": [_shard_as_json(shard, is_shared=audit.is_shared) for shard in audit.shards],
    }
    if audit.is_shared:
        step.update(shared=True, ran_again=audit.ran_again, forecast_s=audit.forecast_s)
    return step


def _shard_as_json(shard: ShardResult, *, is_shared: bool) -> dict[str, Any]:
    fields = asdict(shard)
    if not is_shared:
        del fields["attempts"], fields["units"]
    return fields


def _step_as_markdown(audit: StepAudit, *, may_be_open: bool) -> str:
    findings = [f"**{finding.code}:** {md.prose(finding.message)}" for finding in audit.findings[:_FINDINGS_SHOWN]]
    findings = md.leading(findings, md.MAX_BYTES // 4)
    is_open = may_be_open and len(findings) <= _MOST_OPEN_FINDINGS
    if left := len(audit.findings) - len(findings):
        findings.append(f"and {left:,} more")
    blocks = [md.bullets(findings), *map(md.prose, audit.notes)]
    if audit.shards:
        blocks.append(md.table(_SHARD_COLUMNS, map(_shard_row, audit.shards[:_SHARDS_SHOWN]), figures=range(6)))
    blocks.append(md.bullets(md.leading(list(map(md.prose, who_ran_what(audit))), md.MAX_BYTES // 4)))
    title = f"<b>{md.text(_name(audit)[:_LONGEST_NAME])}</b>: {md.text(_summary(audit))}"
    if is_open:
        return md.paragraphs([title, *blocks])
    return md.folded(title, md.paragraphs(blocks))


def _verdict(audits: Sequence[StepAudit]) -> str:
    if failed := sum(bool(audit.findings) for audit in audits):
        return f"FAILED in {failed} of {plural(len(audits), 'step')}"
    nouns = [noun for noun in ("test", "name", "command") if any(f"{noun}s" in audit.proved for audit in audits)]
    if not nouns:
        return "nothing ran"
    return f"every audited {' and '.join(nouns)} ran exactly once"


def _name(audit: StepAudit) -> str:
    name = audit.key or "(unnamed step)"
    return f"{name}, build {audit.build}" if audit.build else name


def _summary(audit: StepAudit) -> str:
    if audit.findings:
        codes = Counter(finding.code for finding in audit.findings)
        return ", ".join(f"{count:,} {code}" for code, count in codes.items())
    if audit.never_ran:
        return f"nothing ran, since {audit.never_ran}"
    counts = {"test": audit.tests, "name": audit.names, "command": audit.commands}
    counted = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    shards = plural(len(audit.shards), "shard")
    if not counted:
        return f"no test was selected, on {shards}"
    return f"{counted} ran exactly once, on {shards}"


def _shard_row(shard: ShardResult) -> list[str]:
    off_by = "n/a"
    if shard.state == "passed" and shard.test_s is not None and shard.forecast_s:
        off_by = f"{shard.test_s / shard.forecast_s - 1:+.0%}"
    tests = "n/a" if shard.tests is None else f"{shard.tests:,}"
    times = [show_time(shard.forecast_s), show_time(shard.test_s), off_by, show_time(shard.wall_s)]
    return [str(shard.index), tests, *times, shard.state.replace("_", " ")]
