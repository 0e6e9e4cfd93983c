"""What `check` found, in the terminal and as Markdown."""

from collections.abc import Sequence

from shardplan.model.finding import Finding
from shardplan.quantities import plural
from shardplan.report import markdown as md
from shardplan.report.console import Terminal


def show_findings(findings: Sequence[Finding], sharded: int) -> None:
    terminal = Terminal()
    for finding in findings:
        terminal.line(
            f"{finding.file}:{finding.line}: ", (finding.code, "bold red"), f" {finding.message}. {finding.fix}"
        )
    terminal.line(f"{_verdict(findings, sharded)}.")


def findings_as_markdown(findings: Sequence[Finding], sharded: int) -> str:
    items = [
        f"- **{f.code}** {md.code(f'{f.file}:{f.line}')} {md.prose(f.message)}. {md.prose(f.fix)}" for f in findings
    ]
    return md.document([f"### {_verdict(findings, sharded)}", *items], "The job's log lists the rest.")


def _verdict(findings: Sequence[Finding], sharded: int) -> str:
    return f"{plural(len(findings), 'finding') if findings else 'No findings'} in {plural(sharded, 'sharded step')}"
