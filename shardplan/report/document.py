"""What is said about a result, as a few kinds of block. The terminal, Markdown and HTML each draw any of them.

Every text here is raw, and may hold anything that a user wrote. Only the drawers escape it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shardplan.text import visible

Form = Literal["text", "markdown", "html"]
Style = Literal["", "strong", "soft", "good", "bad", "warn"]
Kind = Literal["setup", "unit", "slow", "critical"]  # How a part of a bar is filled.


@dataclass(frozen=True, slots=True)
class Span:
    """Text that is shown to the letter."""

    text: str
    style: Style = ""
    is_code: bool = False
    url: str = ""
    # A page draws these beside it, as a small bar and as a small line.
    fraction: float | None = None
    samples: Sequence[float] = ()


# A plain string is one of our sentences, in which backticks mark code.
Text = str | Span | Sequence[str | Span]


def strong(text: str) -> Span:
    return Span(text, "strong")


def code(text: str) -> Span:
    return Span(text, is_code=True)


def parts_of(text: Text) -> Sequence[str | Span]:
    return [text] if isinstance(text, str | Span) else text


def spans_of(text: Text) -> list[Span]:
    """For the forms that have a font for code, which then takes the place of the backticks."""
    spans = []
    for part in parts_of(text):
        if isinstance(part, Span):
            spans.append(part)
        elif part.count("`") % 2 or "``" in part:
            spans.append(Span(part))  # The quoted text has backticks of its own, so its ends cannot be found.
        else:
            for position, piece in enumerate(visible(part).split("`")):
                spans.append(Span(piece, is_code=position % 2 == 1))
    return [span for span in spans if span.text or span.url]


@dataclass(frozen=True)
class Line:
    """A sentence, or a few."""

    text: Text
    style: Style = ""


@dataclass(frozen=True)
class Gap:
    """An empty line in the terminal. The other forms space their blocks by themselves."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Text]
    most: int | None = None  # Any further items are only counted.


@dataclass(frozen=True)
class Facts:
    """Each has a name of one short word."""

    items: Sequence[tuple[str, Text]]

    def as_bullets(self) -> Bullets:
        items: list[Text] = []
        for name, text in self.items:
            items.append([strong(f"{name}:"), " ", *parts_of(text)])
        return Bullets(items)


@dataclass(frozen=True)
class Code:
    """Lines to be copied."""

    text: str
    language: str = ""


class Row(NamedTuple):
    cells: Mapping[str, Text | None]  # By the name of the column. None means that the row has no such figure.
    style: Style = ""
    remark: Text = ""

    def under(self, columns: Sequence[str]) -> list[Text]:
        cells = [self.cells[name] for name in columns]
        return ["-" if cell is None else cell for cell in cells]


@dataclass(frozen=True)
class Table:
    """Every row names the same columns. One in which no row has a figure is left out."""

    rows: Sequence[Row]
    text: Sequence[str] = ()  # The columns that hold text. The others hold figures, which align right.
    wide_only: Sequence[str] = ()  # A page leaves these columns out on a phone.
    most: int | None = None  # Any further rows are only counted.

    @property
    def columns(self) -> list[str]:
        used = []
        for name in self.rows[0].cells if self.rows else ():
            if any(row.cells[name] is not None for row in self.rows):
                used.append(name)
        return used


class Segment(NamedTuple):
    start_s: float
    seconds: float
    kind: Kind
    tooltip: str = ""
    label: str = ""

    @property
    def end_s(self) -> float:
        return self.start_s + self.seconds


class Bar(NamedTuple):
    name: str
    total: str
    segments: Sequence[Segment]
    # Names with their times, for the forms that cannot write on a bar. The last may be "and 3 more".
    contents: Sequence[tuple[Span, str]] = ()


@dataclass(frozen=True)
class Timeline:
    """Bars along one axis of time."""

    bars: Sequence[Bar]
    budget_s: float | None = None
    legend: Mapping[Kind, str] = field(default_factory=dict)
    caption: str = ""
    header: Sequence[str] = ("", "", "")  # Markdown has a table in its place, of each bar's name, total and contents.

    @property
    def end_s(self) -> float:
        end_s = self.budget_s or 0.0
        for bar in self.bars:
            for segment in bar.segments:
                end_s = max(end_s, segment.end_s)
        return end_s


@dataclass(frozen=True)
class Histogram:
    """Only a page draws it."""

    samples_s: Sequence[float]
    noun: str  # What a sample is of.


class Point(NamedTuple):
    seconds: float
    value: float
    tooltip: str


@dataclass(frozen=True)
class Curve:
    """A figure against time, with one point that stands out. Only a page draws it."""

    name: str
    axis_name: str
    points: Sequence[Point]
    marked: Point
    mark: str


@dataclass(frozen=True)
class SideBySide:
    """So on a wide page, and elsewhere one after another."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section:
    title: Text
    blocks: Sequence["Block"] = ()
    fold: Literal["", "open", "closed"] = ""  # A page can fold either, Markdown only a closed one, and a terminal none.
    anchor: str = ""  # What a link within the page calls it.
    fits_the_screen: bool = False  # The terminal wraps and shortens its text, even for a log or a pipe.


@dataclass(frozen=True)
class IfRoom:
    """A closed section that Markdown leaves out before anything else, and then does not work out at all."""

    section: Callable[[], Section]


Block = Line | Gap | Bullets | Facts | Code | Table | Timeline | Histogram | Curve | SideBySide | Section | IfRoom


def and_more(items: Sequence[object], shown: int | None) -> list[Line]:
    """The line that ends a list or a table, if it was cut short."""
    if shown is None or len(items) <= shown:
        return []
    return [Line(f"And {len(items) - shown:,} more; `--json` lists them.", "soft")]


class Report(ABC):
    """One result, for people and for scripts."""

    @abstractmethod
    def document(self, form: Form) -> list[Block]:
        """`form` says how much there is room for, so that no figure is worked out only to be left out."""

    @abstractmethod
    def as_json(self) -> dict[str, Any]:
        """docs/commands.md lists the fields."""


def blocks_of(parts: Iterable[Block | Report], form: Form) -> list[Block]:
    blocks = []
    for part in parts:
        if isinstance(part, Report):
            blocks += part.document(form)
        else:
            blocks.append(part)
    return blocks
