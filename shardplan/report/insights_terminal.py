"""The insights on one screen."""

import textwrap
from collections.abc import Callable

from rich.cells import cell_len, set_cell_size

from shardplan.build import Insights
from shardplan.report import insights_tables as tables
from shardplan.report.console import Terminal
from shardplan.report.insights_target import settings_yaml, target_lines, target_verdict
from shardplan.text import shortened, visible

_WIDEST = 110  # On a wider terminal, the figures would stand too far from their names.
_NARROWEST = 72  # With less, names could not be told apart, so the terminal wraps the lines instead.
_FIGURE_WIDTH = 9  # It holds "1,234,567", and keeps the tables' columns under one another.
_INDENT = "  "
_REMARK_INDENT = "    "


def show_insights(insights: Insights) -> None:
    terminal = Terminal()
    width = min(max(terminal.width, _NARROWEST), _WIDEST)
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
        name_width = width - _FIGURE_WIDTH * len(section.columns)
        terminal.line((_padded(section.title, name_width), "bold"), (_in_columns(section.columns), "dim"))
        for row in section.rows:
            terminal.line(
                _padded(_INDENT + _name(row, name_width - len(_INDENT)), name_width), _in_columns(row.figures)
            )
            for line in _remark_lines(row.remark, width - len(_REMARK_INDENT), section.remark_lines):
                terminal.line((_REMARK_INDENT + line, "dim"))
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
        return _fitted(step, width, shortened)
    unit = visible(row.unit)
    room = width - len(": ")
    shortest_step = min(cell_len(step), room * 2 // 5)
    unit = _fitted(unit, room - shortest_step, tables.short_unit)
    return f"{_fitted(step, room - cell_len(unit), shortened)}: {unit}"


def _fitted(text: str, width: int, shorten: Callable[[str, int], str]) -> str:
    """Some characters take two cells, so a text may need fewer characters than it has room."""
    length = width
    while cell_len(shorten(text, length)) > width and length > width // 2:
        length -= 1
    return shorten(text, length)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _in_columns(cells: list[str]) -> str:
    return "".join(f" {cell}".rjust(_FIGURE_WIDTH) for cell in cells)


def _remark_lines(remark: str, width: int, most: int) -> list[str]:
    """Room is short, so the backticks go."""
    text = visible(remark).replace("`", "")
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    if len(lines) > most:
        rest = " ".join(lines[most - 1 :])
        lines[most - 1 :] = [rest]
    return [_cut_off(line, width) for line in lines]


def _cut_off(line: str, width: int) -> str:
    if cell_len(line) <= width:
        return line
    return set_cell_size(line, width - len("...")) + "..."
