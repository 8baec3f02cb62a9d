"""What a command has to say, in a form that both the terminal and the HTML page can show."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tabulate import tabulate

WIDTH = 108


@dataclass
class Heading:
    text: str


@dataclass
class Paragraph:
    text: str


@dataclass
class Code:
    text: str


@dataclass
class Table:
    """The first column is a name, and the others are figures."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass
class Quotes:
    """Outputs to read: a caption for each, and an excerpt where there is text."""

    items: Sequence[tuple[str, str]]


@dataclass
class Timeline:
    """A chart of stacked bars."""

    title: str
    starts: Sequence[datetime]
    step: timedelta
    series: dict[str, list[float]]


@dataclass
class Scores:
    """A chart of where outputs lie on one threshold's scale."""

    title: str
    finished: Sequence[float]
    capped: Sequence[float]
    before: float
    after: float
    gap: tuple[float, float] | None


Block = Heading | Paragraph | Code | Table | Quotes | Timeline | Scores


def as_text(blocks: Sequence[Block]) -> str:
    """Everything but the charts."""
    return "\n\n".join(filter(None, map(_as_text, blocks)))


def _as_text(block: Block) -> str:
    match block:
        case Heading(text):
            return f"{text}\n{'=' * len(text)}"
        case Paragraph(text):
            return textwrap.fill(text, WIDTH, break_on_hyphens=False)
        case Code(text):
            return text
        case Table(headers, rows):
            align = ["left"] + ["right"] * (len(headers) - 1)
            return tabulate(rows, headers, disable_numparse=True, colalign=align)
        case Quotes(items):
            return "\n".join(caption + (quote and f'\n    "{quote}"') for caption, quote in items)
    return ""
