"""The insights on one screen."""

import textwrap

from rich.cells import cell_len

from shardplan.insights.analysis import Insights
from shardplan.report import insights_tables as tables
from shardplan.report.console import Terminal
from shardplan.report.insights_target import settings_yaml, target_lines, target_verdict
from shardplan.report.text import shortened, visible

_WIDEST = 110  # On a wider terminal, the figures would stand too far from their names.
_NARROWEST_NAME = 16
_FIGURE_WIDTH = 9  # It holds "1,234,567", and keeps the tables' columns under one another.
_INDENT = "  "


def show_insights(insights: Insights) -> None:
    terminal = Terminal()
    width = min(terminal.width, _WIDEST)
    _show_sentence(terminal, tables.headline(insights), width, style="bold")
    for caveat in tables.caveats(insights):
        _show_sentence(terminal, caveat, width, style="yellow")
    for section in tables.sections(insights, tables.ONE_SCREEN):
        terminal.line()
        _show_section(terminal, section, width)
    if insights.target:
        terminal.line()
        _show_sentence(terminal, target_verdict(insights), width, style="bold")
        for line in target_lines(insights):
            _show_sentence(terminal, line, width)
        for line in settings_yaml(insights.target).splitlines():
            terminal.line(line)


def _show_section(terminal: Terminal, section: tables.Section, width: int) -> None:
    if not section.rows:
        terminal.line((section.title, "bold"))
    else:
        name_width = max(width - _FIGURE_WIDTH * len(section.columns), _NARROWEST_NAME)
        terminal.line((_padded(section.title, name_width), "bold"), (_in_columns(section.columns), "dim"))
        for row in section.rows:
            terminal.line(
                _padded(_INDENT + _name(row, name_width - len(_INDENT)), name_width), _in_columns(row.figures)
            )
            if row.remark:
                terminal.line((_cut_off(2 * _INDENT + visible(row.remark), width), "dim"))
    if section.footer:
        _show_sentence(terminal, section.footer, width, indent=_INDENT)


def _show_sentence(terminal: Terminal, sentence: str, width: int, *, style: str = "", indent: str = "") -> None:
    lines = textwrap.wrap(
        visible(sentence), width, initial_indent=indent, subsequent_indent=indent + _INDENT, break_on_hyphens=False
    )
    for line in lines:
        terminal.line((line, style))


def _name(row: tables.Row, width: int) -> str:
    """A step and its unit share the room, and either may take what the other leaves."""
    step = visible(row.step)
    if not row.unit:
        return shortened(step, width)
    unit = visible(row.unit)
    room = width - len(": ")
    if len(step) + len(unit) > room:
        unit = _without_options(unit)
    step = shortened(step, max(room - len(unit), room * 2 // 5))
    return f"{step}: {shortened(unit, room - len(step))}"


def _without_options(command: str) -> str:
    """The paths that a command names say more than its start and its end."""
    paths = [word for word in command.split() if not word.startswith("-") and ("/" in word or ".py" in word)]
    return " ".join(paths) or command


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _in_columns(cells: list[str]) -> str:
    return "".join(f" {cell}".rjust(_FIGURE_WIDTH) for cell in cells)


def _cut_off(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - len("...")] + "..."
