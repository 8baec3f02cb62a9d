"""`loop-gate calibrate FILE...`: fit the thresholds to saved outputs or to shadow logs."""

import argparse
import json
from collections.abc import Iterator
from contextlib import closing

from gate.analysis import calibration_view, document, options
from gate.analysis.calibration import calibrate
from gate.analysis.evidence import Evidence
from gate.analysis.logs import LogReader, is_log
from gate.analysis.outputs import Layout, Output
from gate.analysis.reader import Reader
from gate.analysis.sources import sources
from gate.analysis.terminal import say
from gate.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, "saved outputs that say how they ended, or shadow logs")
    add = parser.add_argument
    add("--finish-field", metavar="PATH", help="where each row has its finish reason, such as stop or length")
    add("--assume-finished", action="store_true", help="take rows with no finish reason for healthy ones")
    add("--model", metavar="NAME", help="fit only the models that match this name or glob")
    add("--json", action="store_true", help="print the figures and the config as one JSON object")
    options.add_page_argument(parser)


def run(args: argparse.Namespace) -> int:
    options.check_page(args.html, args.files)
    in_force = options.load_config(args.config)
    with closing(Evidence(in_force, args.model)) as evidence:
        evidence.add_outputs(_read(args, evidence), args.jobs)
        evidence.check_model()
        calibration = calibrate(evidence)
    settings = calibration_view.settings(calibration, in_force, args.model)
    yaml = calibration_view.as_yaml(settings)
    blocks = list(
        calibration_view.describe(calibration, evidence, "given config" if args.config else "defaults")
    )
    options.write_page(args.html, "loop-gate calibration", [*blocks, document.Code(yaml)])
    if args.json:
        say(json.dumps(calibration_view.as_dict(calibration, evidence) | {"config": settings}))
    else:
        # The findings are comments, so that all of the output is a valid config.
        comments = (f"# {line}".rstrip() for line in document.as_text(blocks).split("\n"))
        say("\n".join((*comments, yaml)))
    return 0


def _read(args: argparse.Namespace, evidence: Evidence) -> Iterator[Output]:
    """Yield the outputs, which have yet to be scored. Log lines go straight into the evidence."""
    reader, log = Reader(Layout(args.channel, args.field, args.finish_field)), LogReader()
    for source in sources(args.files):
        # Plain text has no finish reason, so it is a log that other lines happen to begin.
        if is_log(source) or not (args.assume_finished or reader.is_json(source)):
            for number, generation in log.read(source):
                evidence.add_logged(generation, f"{source.name}:{number}")
        else:
            for output in reader.read(source):
                if output.capped is None and args.assume_finished:
                    output.capped = False
                yield output
    if reader.outputs or (not log.generations and (reader.textless or reader.broken)):
        reader.finish()
    elif not log.generations:
        raise UserError("found neither outputs with a finish reason nor the gate's log lines")
