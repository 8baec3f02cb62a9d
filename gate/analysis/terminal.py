"""Text for a person to read. What users and models wrote passes through `plain`, and so stays text."""

import sys
from functools import partial
from typing import NoReturn, TextIO

from tqdm import tqdm


def plain(text: str, limit: int = 120) -> str:
    """One line of at most `limit` of the text's characters, with those that do not print as escapes."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:limit])
    return shown + ("..." if len(text) > limit else "")


def say(text: str) -> None:
    """Print a result, whatever the terminal's encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    _print(text.encode(encoding, "backslashreplace").decode(encoding), sys.stdout)


def warn(text: str) -> None:
    _print(plain(text, 1000), sys.stderr)


def _print(text: str, file: TextIO) -> None:
    if file.isatty() and sys.stderr.isatty():
        tqdm.write(text, file)
    else:
        print(text, file=file)


def progress(total_bytes: int | None) -> "tqdm[NoReturn]":
    """A bar on a terminal. Elsewhere, as in a CI log, a line every ten seconds."""
    bar = partial(tqdm, total=total_bytes, unit="B", unit_scale=True, leave=False, miniters=1)
    if sys.stderr.isatty():
        return bar()
    return bar(delay=10, mininterval=10, bar_format="read {n_fmt}B of {total_fmt}B in {elapsed}\n")


def percent(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
