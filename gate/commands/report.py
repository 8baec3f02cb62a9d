"""`loop-gate report LOG...`: sum up the gate's logs."""

import argparse
import json
from pathlib import Path

from gate.analysis import document, options
from gate.analysis.logs import LogReader
from gate.analysis.report_view import describe
from gate.analysis.sources import sources
from gate.analysis.terminal import count, say, warn
from gate.analysis.totals import Ledger
from gate.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "the gate's log, as `kubectl logs` gives it, gzipped or not; a folder; or - for standard input"
    parser.add_argument("logs", nargs="*", type=Path, metavar="LOG", help=about)
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    options.add_page_argument(parser)


def run(args: argparse.Namespace) -> int:
    options.check_page(args.html, args.logs)
    log, ledger = LogReader(), Ledger()
    for source in sources(args.logs):
        for _, generation in log.read(source):
            ledger.add(generation)
    if not log.generations:
        raise UserError(
            f"found no generation among {count(log.other_lines + log.broken, 'line')}. The gate logs one "
            "JSON line for each request; read them with `kubectl logs -c loop-gate --tail=-1`"
        )
    if log.broken:
        warn(f"skipped {count(log.broken, 'broken line')}")
    blocks = list(describe(ledger))
    options.write_page(args.html, "loop-gate report", blocks)
    say(
        json.dumps(ledger.as_dict() | {"broken_lines": log.broken}) if args.json else document.as_text(blocks)
    )
    return 0
