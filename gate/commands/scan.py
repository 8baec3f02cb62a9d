"""`loop-gate scan FILE...`: find loops in saved model outputs."""

import argparse
import sys
from pathlib import Path

import orjson

from gate import config
from gate.detector import Detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each output")
    parser.add_argument("--config", type=Path, metavar="FILE", help="take the thresholds from this config")
    parser.add_argument("--channel", choices=["reasoning", "answer"], default="reasoning")


def run(args: argparse.Namespace) -> int:
    thresholds = (config.load(args.config) if args.config else config.Config()).default.detect
    for path in args.files:
        with path.open("rb") as lines:
            for row in map(orjson.loads, lines):
                verdict = Detector(channel=args.channel, thresholds=thresholds).feed(row["text"])
                found = {key: getattr(verdict, key, None) for key in ("rule", "at", "onset")}
                line = {"id": row["id"], "loop": verdict is not None, **found}
                sys.stdout.buffer.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    return 0
