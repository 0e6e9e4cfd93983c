"""What `check` found, in the terminal, as JSON and as Markdown."""

from dataclasses import asdict
from typing import Any

from shardplan.quantities import plural
from shardplan.report import markdown as md
from shardplan.report.console import Terminal
from shardplan.verify import Checked


def findings_as_json(checked: Checked) -> dict[str, Any]:
    return {
        "findings": [asdict(finding) for finding in checked.findings],
        "notes": [asdict(note) for note in checked.notes],
    }


def show_findings(checked: Checked) -> None:
    terminal = Terminal()
    for finding in checked.findings:
        place = f"{finding.file}:{finding.line}: "
        terminal.line(place, (finding.code, "bold red"), f" {finding.message}. {finding.fix}")
    for note in checked.notes:
        terminal.line(f"{note.file}:{note.line}: ", ("note", "bold"), f" {note.message}.")
    terminal.line(f"{_verdict(checked)}.")


def findings_as_markdown(checked: Checked) -> str:
    blocks = [f"### {_verdict(checked)}"]
    for finding in checked.findings:
        place = md.code(f"{finding.file}:{finding.line}")
        blocks.append(f"- **{finding.code}** {place} {md.prose(finding.message)}. {md.prose(finding.fix)}")
    for note in checked.notes:
        place = md.code(f"{note.file}:{note.line}")
        blocks.append(f"- Note: {place} {md.prose(note.message)}.")
    return md.document(blocks, "The job's log lists the rest.")


def _verdict(checked: Checked) -> str:
    findings = plural(len(checked.findings), "finding") if checked.findings else "No findings"
    verdict = f"{findings} in {plural(checked.sharded_steps, 'sharded step')}"
    if checked.notes:
        verdict += f", with {plural(len(checked.notes), 'note')} on what is not proved"
    return verdict
