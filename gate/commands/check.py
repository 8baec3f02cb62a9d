"""`loop-gate check FILE`: say whether the gate would accept a config."""

import argparse
import sys
from pathlib import Path

from gate import config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the config, or - for standard input")


def run(args: argparse.Namespace) -> int:
    if args.file == Path("-"):
        checked = config.parse(sys.stdin.buffer.read(config.MAX_FILE_BYTES + 1))
    else:
        checked = config.load(args.file)
    print(f"ok: mode {checked.default.mode}, digest {checked.digest}")
    return 0
