"""`loop-gate scan FILE...`: find loops in saved model outputs."""

import argparse
from functools import partial

from gate.analysis import options, scan_view
from gate.analysis.judging import judge_by_model
from gate.analysis.outputs import Layout
from gate.analysis.reader import Reader
from gate.analysis.sources import sources
from gate.analysis.terminal import say
from gate.analysis.workers import judged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(
        parser, "saved outputs: JSON Lines, a JSON array or plain text, gzipped or not"
    )
    parser.add_argument("--format", choices=["json", "text"], help="the files' format, where it is misjudged")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each output")


def run(args: argparse.Namespace) -> int:
    config = options.load_config(args.config)
    reader, summary = Reader(Layout(args.channel, args.field), args.format), scan_view.Summary()
    outputs = (output for source in sources(args.files) for output in reader.read(source))
    for output, judgement in judged(outputs, partial(judge_by_model, config), args.jobs):
        finding = judgement.finding
        summary.add(output, finding)
        if args.json:
            say(scan_view.as_json(output, finding))
        elif finding:
            say(scan_view.as_text(output, finding))
    reader.finish()
    if not args.json:
        say(str(summary))
    return 0
