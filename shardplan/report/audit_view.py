"""An audit in the terminal, as JSON and as Markdown."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from shardplan.quantities import plural, show_time
from shardplan.report import markdown as md
from shardplan.report.console import Terminal
from shardplan.verify.audit import ShardResult, StepAudit, proof_line

SHARD_COLUMNS = ["shard", "tests", "forecast", "actual", "off by", "wall", "state"]
_PROBLEMS_SHOWN = 200


def audits_as_json(audits: Sequence[StepAudit]) -> dict[str, Any]:
    return {
        "ok": not any(audit.problems for audit in audits),
        "findings": [{"step": audit.key, **asdict(problem)} for audit in audits for problem in audit.problems],
        "steps": [
            {
                "key": audit.key,
                "build": audit.build or None,
                "tests": audit.tests,
                "commands": audit.commands,
                "shards": [asdict(shard) for shard in audit.shards],
            }
            for audit in audits
        ],
    }


def audit_name(audit: StepAudit) -> str:
    return (audit.key or "(unnamed step)") + (f", build {audit.build}" if audit.build else "")


def shard_row(shard: ShardResult) -> list[str]:
    is_comparable = shard.state == "passed" and shard.test_s is not None and shard.forecast_s
    off = f"{(shard.test_s or 0) / (shard.forecast_s or 1) - 1:+.0%}" if is_comparable else "n/a"
    tests = "n/a" if shard.tests is None else f"{shard.tests:,}"
    times = [show_time(shard.forecast_s), show_time(shard.test_s), off, show_time(shard.wall_s)]
    return [str(shard.index), tests, *times, shard.state.replace("_", " ")]


def show_audits(audits: Sequence[StepAudit]) -> None:
    terminal = Terminal()
    for audit in audits:
        verdict, style = ("FAILED", "bold red") if audit.problems else ("ok", "bold green")
        terminal.line((f"{audit_name(audit)}: ", "bold"), (f"{verdict}: {proof_line(audit)}", style))
        if audit.shards:
            terminal.table(SHARD_COLUMNS, map(shard_row, audit.shards), indent=2)
        for problem in audit.problems[:_PROBLEMS_SHOWN]:
            terminal.line((f"  {problem.code}: ", "bold"), problem.message)
        if len(audit.problems) > _PROBLEMS_SHOWN:
            terminal.line(f"  and {len(audit.problems) - _PROBLEMS_SHOWN:,} more; --json lists them")


def audits_as_markdown(audits: Sequence[StepAudit]) -> str:
    failed = sum(bool(audit.problems) for audit in audits)
    verdict = (
        f"FAILED in {failed} of {plural(len(audits), 'step')}" if failed else "every audited test ran exactly once"
    )
    blocks = [f"### Audit: {verdict}"]
    for audit in sorted(audits, key=lambda audit: not audit.problems):
        problems = [
            f"- **{problem.code}:** {md.prose(problem.message)}" for problem in audit.problems[:_PROBLEMS_SHOWN]
        ]
        problems = md.leading(problems, md.MAX_BYTES // 4)
        left = len(audit.problems) - len(problems)
        shards = md.table(SHARD_COLUMNS, map(shard_row, audit.shards[:100]), figures=range(6)) if audit.shards else ""
        body = "\n\n".join(filter(None, ["\n".join(problems + [f"- and {left:,} more"] * bool(left)), shards]))
        title = f"<b>{md.text(audit_name(audit)[:200])}</b>: {proof_line(audit)}"
        blocks.append(f"{title}\n\n{body}" if len(audits) <= 3 and len(problems) <= 20 else md.folded(title, body))
    return md.document(blocks, "The rest is left out for size; `shardplan audit --json` has it all.")
