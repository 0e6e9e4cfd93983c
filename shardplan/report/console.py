"""A terminal that prints users' text as text: no markup, emoji or escapes."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from shardplan.report.text import shortened, visible

Cell = str | tuple[str, str]  # text, or text and style


class Terminal:
    def __init__(self) -> None:
        self._console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.width = self._console.width
        self.is_terminal = self._console.is_terminal
        self.has_unicode = self._console.encoding.startswith("utf")

    def line(self, *cells: Cell) -> None:
        text = Text.assemble(*((visible(_text(cell)), _style(cell)) for cell in cells))
        text.rstrip()
        self._console.print(text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], *, indent: int = 0, left: int = 0) -> None:
        """The first `left` columns and the last are text; the rest are figures. Long text is cut only on a terminal."""
        lines = [[(name, "bold") for name in header], *([(visible(_text(c)), _style(c)) for c in row] for row in rows)]
        widths = [max(cell_len(line[column][0]) for line in lines) for column in range(len(header))]
        if left and self.is_terminal:
            spare = self.width - indent - sum(widths[1:-1]) - min(widths[-1], 16) - 2 * (len(header) - 1)
            widths[0] = min(widths[0], max(spare, 16))
        for line in lines:
            cells: list[Cell] = [" " * indent]
            for column, (text, style) in enumerate(line[:-1]):
                text = shortened(text, widths[column])
                padding = " " * (widths[column] - cell_len(text))
                cells += [(text + padding if column < left else padding + text, style), "  "]
            self.line(*cells, line[-1])


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]


def _style(cell: Cell) -> str:
    return "" if isinstance(cell, str) else cell[1]
