"""A terminal that prints users' text as text: no markup, emoji or escapes."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from shardplan.text import shortened, visible

Cell = str | tuple[str, str]  # Text alone, or text and a style such as "bold red".

_GAP = "  "  # Between the columns of a table.
_NARROWEST_TEXT = 16  # A column of text is unreadable below this width, so the line wraps instead.


class _Styled(NamedTuple):
    text: str
    style: str


class Terminal:
    def __init__(self) -> None:
        self._console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.width = self._console.width
        self.is_terminal = self._console.is_terminal
        self.has_unicode = self._console.encoding.startswith("utf")

    def line(self, *cells: Cell) -> None:
        text = Text.assemble(*map(_styled, cells))
        text.rstrip()
        self._console.print(text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], *, indent: int = 0, left: int = 0) -> None:
        """The first `left` columns and the last are text, and the rest are figures, which align right."""
        lines = [[_Styled(name, "bold") for name in header]]
        for row in rows:
            lines.append([_styled(cell) for cell in row])

        widths = [max(cell_len(line[column].text) for line in lines) for column in range(len(header))]
        if left and self.is_terminal:  # A log or a pipe gets long text whole.
            widths[0] = min(widths[0], self._room_for_first_column(widths, indent))

        for *padded, last in lines:
            cells: list[Cell] = [" " * indent]
            for column, cell in enumerate(padded):
                cells.append((_fitted(cell.text, widths[column], align_left=column < left), cell.style))
                cells.append(_GAP)
            self.line(*cells, last)

    def _room_for_first_column(self, widths: Sequence[int], indent: int) -> int:
        figures = sum(widths[1:-1])
        last = min(widths[-1], _NARROWEST_TEXT)
        gaps = len(_GAP) * (len(widths) - 1)
        return max(self.width - indent - figures - last - gaps, _NARROWEST_TEXT)


def _styled(cell: Cell) -> _Styled:
    if isinstance(cell, str):
        return _Styled(visible(cell), "")
    text, style = cell
    return _Styled(visible(text), style)


def _fitted(text: str, width: int, *, align_left: bool) -> str:
    text = shortened(text, width)
    padding = " " * (width - cell_len(text))
    return text + padding if align_left else padding + text
