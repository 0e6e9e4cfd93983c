"""What `history` prints."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from shardplan.history.inventory import StepHistory, UnitHistory, version_changes
from shardplan.quantities import plural, show_time
from shardplan.report.console import Terminal

_UNITS_SHOWN = 12


def history_as_json(steps: Sequence[StepHistory]) -> dict[str, Any]:
    return {
        "steps": [
            {
                "key": step.key,
                "queue": step.queue or None,
                "builds": step.builds,
                "jobs": dict(step.states),
                "setup_s": step.setup_s,
                "startup_s": step.startup_s,
                "wait_s": step.wait_s,
                "version_changes": [
                    dict(zip(("package", "build", "from", "to"), change, strict=True))
                    for change in version_changes(step.jobs)
                ],
                "units": [
                    {
                        "unit": unit.name,
                        "command": unit.command or None,
                        "seconds": unit.seconds,
                        "not_passed_s": unit.not_passed,
                        "at_least_s": unit.at_least_s,
                        "trend": unit.trend,
                    }
                    for unit in step.units
                ],
            }
            for step in steps
        ]
    }


def show_history(steps: Sequence[StepHistory], *, in_full: bool) -> None:
    terminal = Terminal()
    if not steps:
        terminal.line("No history yet. Run `shardplan fetch` or `shardplan import`.")
    for step in steps:
        if step is not steps[0]:
            terminal.line()
        name = (step.key or "(any step)") + (f" on {step.queue}" if step.queue else "")
        states = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in step.states.most_common())
        terminal.line((name, "bold"), f": {plural(len(step.builds), 'build')}; jobs: {states}")
        units = sorted(step.by_file(), key=lambda unit: -(unit.typical_s or unit.at_least_s or 0))
        # A command that runs one file says all that the file would.
        units = [unit for unit in units if not (unit.command and unit.name in unit.command.split())]
        shown = units if in_full else units[:_UNITS_SHOWN]
        overheads = {"(set-up, per job)": step.setup_s, "(start-up, per command)": step.startup_s}
        overheads["(queue wait)"] = step.wait_s
        rows = [_row(unit) for unit in shown]
        rows += [[n, str(len(s)), show_time(median(s)), show_time(max(s)), "", ""] for n, s in overheads.items() if s]
        if rows:
            terminal.table(["unit", "samples", "typical", "worst", "trend", ""], rows, indent=2, left=1)
        if len(units) > len(shown):
            terminal.line(f"  and {len(units) - len(shown):,} more; --step KEY lists all")
        for package, build, old, new in version_changes(step.jobs):
            terminal.line(f"  {package} went from {old} to {new} in build {build}")


def _row(unit: UnitHistory) -> list[str]:
    notes = [f"{len(unit.not_passed)} not passed"] if unit.not_passed else []
    notes += [f"timed out at {show_time(unit.at_least_s)}"] if unit.at_least_s else []
    trend = "n/a" if unit.trend is None else f"{unit.trend:+.0%}"
    worst = max(unit.seconds, default=None)
    return [unit.name, str(len(unit.seconds)), show_time(unit.typical_s), show_time(worst), trend, ", ".join(notes)]
