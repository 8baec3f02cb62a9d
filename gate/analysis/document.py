"""What a command has to say, in a form that both the terminal and the HTML page can show."""

import argparse
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

from tabulate import tabulate

from gate.errors import UserError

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


def add_page_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")


def check_page(path: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse before the long work, not after it."""
    if path is None:
        return
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise UserError("--html needs the `plot` extra: in loop-gate's checkout, pip install '.[plot]'")
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"cannot write {path}: it is a folder, or its folder does not exist")
    # `--html *.log` would otherwise take the first log for the page.
    if path.exists() and (path in inputs or path.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"will not overwrite {path} with a page; give --html a name that ends in .html")


def write_page(path: Path | None, title: str, blocks: Sequence[Block]) -> None:
    if path is None:
        return
    from gate.analysis.page import render  # the plotting library is optional, and slow to import

    try:
        path.write_text(render(title, blocks), encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
