"""`loop-gate scan FILE...`: find loops in saved model outputs."""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from gate import config
from gate.analysis import reader
from gate.analysis.judging import Finding, judge_by_model
from gate.analysis.outputs import Layout, Output
from gate.analysis.sources import sources
from gate.analysis.terminal import count, percent, plain, say
from gate.analysis.workers import judged
from gate.detector import RULES

_ENDS = {True: ", hit the cap", False: ", finished by itself", None: ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reader.add_arguments(parser, "saved outputs, as JSON Lines, a JSON array or plain text, gzipped or not")
    parser.add_argument("--format", choices=["json", "text"], help="the files' format, where it is misjudged")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each output")


def run(args: argparse.Namespace) -> int:
    settings = config.load(args.config) if args.config else config.Config()
    outputs, summary = reader.Reader(Layout(args.channel, args.field), args.format), _Summary()
    everything = (output for source in sources(args.files) for output in outputs.read(source))
    for output, judgement in judged(everything, partial(judge_by_model, settings), args.jobs):
        finding = judgement.finding
        summary.add(output, finding)
        if args.json:
            say(_as_json(output, finding))
        elif finding:
            say(_as_text(output, finding))
    outputs.finish()
    if not args.json:
        say(str(summary))
    return 0


def _as_json(output: Output, finding: Finding | None) -> str:
    line = {"id": output.id, "loop": bool(finding), "rule": None, "at": None, "onset": None}
    if finding:
        line |= {key: getattr(finding, key) for key in ("rule", "at", "onset", "channel", "period", "lap")}
    return json.dumps(line)


def _as_text(output: Output, finding: Finding) -> str:
    name = plain(output.where, 1000) + ("" if output.id == output.where else f" ({plain(str(output.id))})")
    return (
        f"{name}: {finding.rule} loop in {plain(finding.channel)} from character {finding.onset:,}, "
        f"caught at {finding.at:,}{_ENDS[output.capped]}\n"
        f'    lap of {count(finding.period, "character")}: "{plain(finding.lap, 80)}"'
    )


@dataclass
class _Summary:
    outputs: int = 0
    chars: int = 0
    looped_chars: int = 0
    tokens_after_alarm: float = 0
    finished: int = 0
    rules: Counter[str] = field(default_factory=Counter)

    def add(self, output: Output, finding: Finding | None) -> None:
        self.outputs += 1
        self.chars += output.chars
        if finding:
            self.rules[finding.rule] += 1
            self.looped_chars += finding.looped_chars
            self.tokens_after_alarm += output.tokens * finding.share_after_alarm
            self.finished += output.capped is False

    def __str__(self) -> str:
        loops = self.rules.total()
        headline = f"Loops: {loops:,} of {count(self.outputs, 'output')} ({percent(loops, self.outputs)})."
        if not loops:
            return headline
        lines = ["", headline]
        lines += [f"  {n:,} {rule}: {RULES[rule].sentence}" for rule, n in self.rules.most_common()]
        lines.append(
            f"Lost to loops: {percent(self.looped_chars, self.chars)} of all output "
            f"({self.looped_chars:,} of {self.chars:,} characters)."
        )
        lines.append(f"Cutting them would have spared about {self.tokens_after_alarm:,.0f} tokens.")
        if self.finished:
            lines.append(f"{self.finished:,} of them finished all the same: read those for false alarms.")
        return "\n".join(lines)
