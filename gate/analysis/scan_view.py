"""Words what a scan found: each output, and all of them together."""

import json
from collections import Counter
from dataclasses import dataclass, field

from gate.analysis.judging import Finding
from gate.analysis.outputs import Output
from gate.analysis.terminal import count, percent, plain
from gate.detector import RULES

_ENDS = {True: ", hit the cap", False: ", finished by itself", None: ""}


def as_json(output: Output, finding: Finding | None) -> str:
    line = {"id": output.id, "loop": bool(finding), "rule": None, "at": None, "onset": None}
    if finding:
        line |= {key: getattr(finding, key) for key in ("rule", "at", "onset", "channel", "period", "lap")}
    return json.dumps(line)


def as_text(output: Output, finding: Finding) -> str:
    name = plain(output.where, 1000) + ("" if output.id == output.where else f" ({plain(str(output.id))})")
    return (
        f"{name}: {finding.rule} loop in {plain(finding.channel)} from character {finding.onset:,}, "
        f"caught at {finding.at:,}{_ENDS[output.capped]}\n"
        f'    lap of {count(finding.period, "character")}: "{plain(finding.lap, 80)}"'
    )


@dataclass
class Summary:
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
