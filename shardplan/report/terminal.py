"""Draws a document in the terminal. Users' text stays text: no markup, emoji or escape in it is acted on."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import click
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text as RichText

from shardplan.quantities import show_budget
from shardplan.report.document import (
    Bar,
    Block,
    Bullets,
    Code,
    Facts,
    Gap,
    IfRoom,
    Line,
    Report,
    Section,
    SideBySide,
    Span,
    Table,
    Text,
    Timeline,
    and_more,
    blocks_of,
    parts_of,
)
from shardplan.text import shortened, visible

_STYLES = {"": "", "strong": "bold", "soft": "dim", "good": "green", "bad": "red", "warn": "yellow"}
_INDENT = 2
_GAP = "  "  # Between the columns of a table.
_NAME_WIDTH = 9  # Of a fact's name, and of a bar's.
_BAR_WIDTH = 44  # With its name and its times, a bar fits in 80 columns.
_NARROWEST_TEXT = 16  # A column of text is unreadable below this width, so the line wraps instead.
_NARROWEST_SCREEN = 72  # With less, names could not be told apart.
_REMARK_LINES = 2


def show(*parts: Block | Report) -> None:
    console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False, soft_wrap=True)
    _Terminal(console).draw(blocks_of(parts, "text"))


@dataclass(frozen=True)
class _Terminal:
    console: Console
    indent: int = 0
    must_fit: bool = False

    @property
    def room(self) -> int:
        return max(self.console.width, _NARROWEST_SCREEN) - self.indent

    def draw(self, blocks: Sequence[Block]) -> None:
        for position, block in enumerate(blocks):
            match block:
                case Line():
                    self._sentence(_styled(block.text, _STYLES[block.style]))
                case Gap():
                    self.console.print()
                case Bullets():
                    self.draw([Line(item) for item in block.items[: block.most]])
                    self.draw(and_more(block.items, block.most))
                case Facts():
                    for name, text in block.items:
                        self._print((name.ljust(_NAME_WIDTH), "bold"), _styled(text))
                case Code():
                    _print_code(block.text)
                case Table() if block.rows:
                    self._table(block)
                case Timeline():
                    self._timeline(block)
                case SideBySide():
                    self.draw(block.blocks)
                case IfRoom():
                    self._section(block.section())
                case Section():
                    if position:
                        self.console.print()
                    self._section(block)

    def _print(self, *parts: str | RichText | tuple[str, str]) -> None:
        line = RichText.assemble(" " * self.indent, *parts)
        line.rstrip()
        self.console.print(line)

    def _sentence(self, text: RichText) -> None:
        if not self.must_fit or text.cell_len <= self.room:
            self._print(text)
            return
        for position, line in enumerate(text.wrap(self.console, self.room - _INDENT)):
            self._print(" " * _INDENT if position else "", line)

    def _section(self, section: Section) -> None:
        terminal = replace(self, must_fit=self.must_fit or section.fits_the_screen)
        terminal._sentence(_styled(section.title, "bold"))
        # Room is short, so only the innermost sections are indented.
        if not any(isinstance(block, Section) for block in section.blocks):
            terminal = replace(terminal, indent=self.indent + _INDENT)
        terminal.draw(section.blocks)

    def _table(self, table: Table) -> None:
        """rich's tables cut text at its end, where commands differ, and they are slow for thousands of rows."""
        columns = table.columns
        rows = table.rows[: table.most]
        lines = [[_styled(column, "bold") for column in columns]]
        for row in rows:
            style = _STYLES[row.style]
            lines.append([_styled(cell, style) for cell in row.under(columns)])
        widths = []
        for cells_of_column in zip(*lines, strict=True):
            widths.append(max(cell.cell_len for cell in cells_of_column))
        if self.must_fit or self.console.is_terminal:  # A log or a pipe gets long text whole.
            widths = self._narrowed(widths, [column in table.text for column in columns])

        remarks = [row.remark for row in rows]
        for cells, remark in zip(lines, ["", *remarks], strict=True):
            padded = []
            for cell, column, width in zip(cells, columns, widths, strict=True):
                cell = _within(cell, width)
                cell.align("left" if column in table.text else "right", width)
                padded.append(cell)
            self._print(RichText(_GAP).join(padded))
            if remark:
                self._remark(_styled(remark, "dim"))
        self.draw(and_more(table.rows, table.most))

    def _narrowed(self, widths: Sequence[int], is_text: Sequence[bool]) -> list[int]:
        """The widest of the columns before the figures gives way. Text after the figures may run on."""
        names = range(len(list(takewhile(bool, is_text))))
        narrowed = list(widths)
        gaps = len(_GAP) * (len(widths) - 1)
        excess = sum(widths) + gaps - self.room
        if is_text[-1]:
            excess -= max(widths[-1] - _NARROWEST_TEXT, 0)
        for _ in range(excess if names else 0):
            widest = max(names, key=narrowed.__getitem__)
            if narrowed[widest] <= _NARROWEST_TEXT:
                break
            narrowed[widest] -= 1
        return narrowed

    def _remark(self, text: RichText) -> None:
        room = self.room - _INDENT
        lines = list(text.wrap(self.console, room))
        if len(lines) > _REMARK_LINES:
            lines[_REMARK_LINES - 1].truncate(room - len("..."))
            lines[_REMARK_LINES - 1].append("...")
        for line in lines[:_REMARK_LINES]:
            self._print(" " * _INDENT, line)

    def _timeline(self, timeline: Timeline) -> None:
        full, light = "█░" if self.console.encoding.startswith("utf") else "#="
        marks = {"unit": full, "critical": full, "setup": light, "slow": light}
        per_second = _BAR_WIDTH / (timeline.end_s or 1)
        budget_column = round(timeline.budget_s * per_second) if timeline.budget_s else None
        width = max([_NAME_WIDTH, *(len(bar.name + _GAP) for bar in timeline.bars if bar.contents)])
        for bar in timeline.bars:
            drawn = ""
            for segment in bar.segments:
                end_column = round(segment.end_s * per_second)
                drawn = drawn.ljust(end_column, marks[segment.kind])
            self._bar(bar, drawn.ljust(_BAR_WIDTH), budget_column, width)

        legend = []
        for kind, words in timeline.legend.items():
            legend.append(f"{marks[kind]} {words}")
        if timeline.budget_s:
            legend.append(f"| {show_budget(timeline.budget_s)} budget")
        for line in filter(None, [_GAP.join(legend), timeline.caption]):
            self._print(" " * width, _styled(line, "dim"))

    def _bar(self, bar: Bar, drawn: str, budget_column: int | None, width: int) -> None:
        name = _styled(bar.name.ljust(width), "bold")
        if not bar.segments:
            self._print(name)
        elif budget_column is None:
            self._print(name, (drawn, "cyan"), _GAP, bar.total)
        else:
            within = drawn[:budget_column]
            over = drawn[budget_column:]
            self._print(name, (within, "cyan"), "|", (over, "red"), " ", bar.total)
        for content, time in bar.contents:
            text = _styled(content)
            if self.console.is_terminal:
                text = _within(text, self.room - width - 1)
            self._print(((time + _GAP).rjust(width), "dim"), text)


def _styled(text: Text, style: str = "") -> RichText:
    styled = RichText(style=style)
    for part in parts_of(text):
        span = part if isinstance(part, Span) else Span(part)
        styled.append(visible(span.text), _STYLES[span.style])
    return styled


def _within(text: RichText, width: int) -> RichText:
    """Some characters take two cells, so a text may have room for fewer characters than `width`."""
    if text.cell_len <= width:
        return text
    length = width
    while cell_len(shortened(text.plain, length)) > width:
        length -= 1
    return RichText(shortened(text.plain, length), style=text.style)


def _print_code(text: str) -> None:
    """Tabs and carriage returns that end a line stay as they are, so that a printed diff still applies."""
    kept = r"(\t|\r$)" if sys.stdout.isatty() else r"([\t\r])"
    for line in text.removesuffix("\n").split("\n"):
        pieces = re.split(kept, line)
        pieces[::2] = map(visible, pieces[::2])  # Those between them are the kept characters.
        click.echo("".join(pieces))
