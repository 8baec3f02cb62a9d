"""The command-line options that `scan`, `calibrate` and `report` share, and what they lead to."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from gate import config
from gate.analysis.document import Block
from gate.analysis.workers import DEFAULT_JOBS
from gate.errors import UserError


def add_input_arguments(parser: argparse.ArgumentParser, files_help: str) -> None:
    """The options of the commands that read outputs."""
    add = parser.add_argument
    add(
        "files", nargs="*", type=Path, metavar="FILE", help=f"{files_help}; a folder; or - for standard input"
    )
    add("--config", type=Path, metavar="FILE", help="take the thresholds from this config, not the defaults")
    add(
        "--channel",
        choices=["reasoning", "answer"],
        default="reasoning",
        help="how to judge text that is not part of an API's reply (default: reasoning)",
    )
    add("--field", metavar="PATH", help="where each row has its text or reply, such as result.outputs.0.text")
    add("--jobs", type=int, default=DEFAULT_JOBS, metavar="N", help="processes to use on a large input")


def load_config(path: Path | None) -> config.Config:
    return config.load(path) if path else config.Config()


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
